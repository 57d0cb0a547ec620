// Usage: node generate.js SCHEMAS. Writes wire.ts and wire.go, whose type Wire has a field for each schema.
const fs = require("fs");
const path = require("path");
const { compile } = require("json-schema-to-typescript");
const quicktype = require("quicktype-core");

const folder = process.argv[2];
const files = fs.readdirSync(folder).filter((name) => name.endsWith(".json"));
const fields = files.map((name) => [path.basename(name, ".json"), { $ref: name }]);
const wire = { type: "object", properties: Object.fromEntries(fields), additionalProperties: false };

// A schema with only a description allows any value, but would be typed as an object.
const withoutLoneDescription = (_, value) =>
  typeof value?.description === "string" && Object.keys(value).length === 1 ? {} : value;

// The generators read copies, since they follow no URN and know tuples by their older keyword.
fs.mkdirSync("copies", { recursive: true });
fs.writeFileSync("copies/wire.json", JSON.stringify(wire));
for (const name of files) {
  const copy = fs
    .readFileSync(path.join(folder, name), "utf8")
    .replace(/urn:celery-wire:schema:v1:([\w-]+)/g, "$1.json")
    .replaceAll('"prefixItems"', '"items"');
  fs.writeFileSync(`copies/${name}`, JSON.stringify(JSON.parse(copy, withoutLoneDescription)));
}

async function typescript() {
  fs.writeFileSync("wire.ts", await compile(wire, "Wire", { cwd: "copies/" }));
}

class Copies extends quicktype.JSONSchemaStore {
  async fetch(address) {
    return JSON.parse(fs.readFileSync(`copies/${path.basename(address)}`, "utf8"));
  }
}

async function go() {
  const schemas = new quicktype.JSONSchemaInput(new Copies());
  await schemas.addSource({ name: "Wire", uris: ["wire.json"] });
  const inputData = new quicktype.InputData();
  inputData.addInput(schemas);
  const { lines } = await quicktype.quicktype({ inputData, lang: "go" });
  fs.writeFileSync("wire.go", lines.join("\n"));
}

typescript().then(go);
