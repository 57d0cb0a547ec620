// Reads {path: {schema: example}} from standard input, and fails unless the generated types take each.
package main

import (
	"bytes"
	"encoding/json"
	"log"
	"os"
	"reflect"
)

func main() {
	var examples map[string]json.RawMessage
	if err := json.NewDecoder(os.Stdin).Decode(&examples); err != nil {
		log.Fatal(err)
	}
	for path, example := range examples {
		wire, err := UnmarshalWire(example)
		if err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		if reflect.ValueOf(wire).IsZero() && !bytes.HasSuffix(example, []byte("null}")) {
			log.Fatalf("%s: no field took it", path)
		}
	}
}
