// Reads {path: {schema: example}} from standard input, and prints it as the generated types write it.
package main

import (
	"encoding/json"
	"log"
	"os"

	"check/wire"
)

func main() {
	var examples map[string]json.RawMessage
	if err := json.NewDecoder(os.Stdin).Decode(&examples); err != nil {
		log.Fatal(err)
	}
	decoded := map[string]*wire.Wire{}
	for path, example := range examples {
		value, err := wire.UnmarshalWire(example)
		if err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		decoded[path] = &value
	}
	if err := json.NewEncoder(os.Stdout).Encode(decoded); err != nil {
		log.Fatal(err)
	}
}
