// Usage: node verdicts.js SCHEMAS. Prints Ajv's verdict on every example, by its path.
const fs = require("fs");
const path = require("path");
const Ajv = require("ajv/dist/2020");

const folder = process.argv[2];
const read = (name) => JSON.parse(fs.readFileSync(path.join(folder, name), "utf8"));
const isJson = (name) => name.endsWith(".json");

const schemas = fs.readdirSync(folder).filter(isJson).map(read);
const ajv = new Ajv({ strict: true, schemas });
// Ajv is strict as it compiles, which it does only for a schema that is asked for.
schemas.forEach((schema) => ajv.getSchema(schema.$id));

const verdicts = {};
for (const name of fs.readdirSync(path.join(folder, "examples"), { recursive: true }).filter(isJson)) {
  const validate = ajv.getSchema(`urn:celery-wire:schema:v1:${name.split(path.sep)[0]}`);
  verdicts[name] = validate(read(path.join("examples", name)));
}
console.log(JSON.stringify(verdicts));
