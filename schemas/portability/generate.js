// Usage: node generate.js SCHEMAS. Writes wire.ts and wire/wire.go, whose type Wire has a field for each schema.
const fs = require("fs");
const path = require("path");
const { compile } = require("json-schema-to-typescript");
const quicktype = require("quicktype-core");

const BANNER = "// Code generated from the JSON Schemas of Celery Wire. DO NOT EDIT.";
const folder = process.argv[2];
const files = fs.readdirSync(folder).filter((name) => name.endsWith(".json"));
const fields = files.map((name) => [path.basename(name, ".json"), { $ref: name }]);
const wire = { type: "object", properties: Object.fromEntries(fields), additionalProperties: false };

// A schema with only a description allows any value, but would be typed as an object.
const withoutLoneDescription = (_, value) =>
  typeof value?.description === "string" && Object.keys(value).length === 1 ? {} : value;

// The generators ignore `if`, so an event would lack its `uuid`. Such fields become optional ones.
function withConditionalFields(schema) {
  for (const { then } of schema.allOf ?? []) {
    const definition = then?.$ref?.match(/^#\/\$defs\/(.+)/)?.[1];
    for (const [name, field] of Object.entries(schema.$defs?.[definition]?.properties ?? {})) {
      schema.properties[name] ??= field;
    }
  }
  return schema;
}

// The generators read copies, since they follow no URN and know tuples by their older keyword.
fs.mkdirSync("copies", { recursive: true });
fs.writeFileSync("copies/wire.json", JSON.stringify(wire));
for (const name of files) {
  const copy = fs
    .readFileSync(path.join(folder, name), "utf8")
    .replace(/urn:celery-wire:schema:v1:([\w-]+)/g, "$1.json")
    .replaceAll('"prefixItems"', '"items"');
  const schema = withConditionalFields(JSON.parse(copy, withoutLoneDescription));
  fs.writeFileSync(`copies/${name}`, JSON.stringify(schema));
}

async function typescript() {
  const bannerComment = `${BANNER}\n/* eslint-disable */`;
  fs.writeFileSync("wire.ts", await compile(wire, "Wire", { cwd: "copies/", bannerComment }));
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
  const { lines } = await quicktype.quicktype({
    inputData,
    lang: "go",
    rendererOptions: { package: "wire" },
    leadingComments: [BANNER.slice(3)],
  });
  fs.mkdirSync("wire", { recursive: true });
  fs.writeFileSync("wire/wire.go", lines.join("\n"));
}

typescript().then(go);
