const assert = require("node:assert");
const { test } = require("node:test"); // With Jest, leave this line out.
const { listName, retryOf } = require("./client");
const { build, differences } = require("./notation");

function check(kind, run) {
  for (const vector of require(`../../v1/${kind}.json`).vectors) {
    test(`${kind}.${vector.name} (${vector.requirements.join(", ")})`, () => {
      assert.deepStrictEqual(differences(vector, run(build(vector.input))), []);
    });
  }
}

check("priority-list", ({ key_prefix, queue, priority }) => ({
  list: listName(key_prefix, queue, priority),
}));

check("retry", ({ now, queue, message, retry }) => {
  const next = retryOf(message, retry.countdown, retry.max_retries, new Date(now));
  return {
    sent: next ? [{ queue, message: next }] : [],
    states: { [message.headers.id]: next ? "RETRY" : "FAILURE" },
  };
});
