// The conformance adapter for celery-node. The suite runs it as `node adapter.js ROLE`.
const readline = require("node:readline");
const celery = require("celery-node");

const settings = JSON.parse(process.env.CELERY_CONFORM);
// The library cannot do without a backend, and its default is a RabbitMQ on this host.
const backend = settings.result_backend ?? settings.broker_url;

function reply(fields) {
  console.log("@conform", JSON.stringify(fields));
}

async function answerRequests() {
  const client = celery.createClient(settings.broker_url, backend, settings.queue);
  if (settings.protocol) client.conf.TASK_PROTOCOL = settings.protocol;

  const operations = {
    send: ({ task, args, kwargs }) => ({
      id: client.createTask(task).applyAsync(args, kwargs).taskId,
    }),
    async wait({ id, timeout }) {
      try {
        return { value: (await client.asyncResult(id).get(timeout * 1000)) ?? null };
      } catch (error) {
        if (error.message === "TIMEOUT") return { timeout: true };
        // The library copies the fields of the stored exception onto its error.
        const message = String(error.exc_message ?? error.message);
        return { exception: { type: error.exc_type ?? error.name, message } };
      }
    },
  };

  reply({ ready: true });
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    try {
      reply(await operations[request.op](request));
    } catch (error) {
      reply({ error: String(error) });
    }
  }
}

async function probe(task, token, ...args) {
  const kwargs = args.pop(); // The library passes keyword arguments as one last argument.
  const body = JSON.stringify({ token, task, args, kwargs });
  const answer = await (await fetch(settings.probe_url, { method: "POST", body })).json();
  if (answer.do === "raise") throw new Error(answer.message);
  return answer.value ?? undefined;
}

// The library has no setting for concurrency, and no way to stop a worker.
function work() {
  const worker = celery.createWorker(settings.broker_url, backend, settings.queue);
  for (const name of Object.keys(settings.tasks)) {
    worker.register(name, (...args) => probe(name, ...args));
  }
  reply({ ready: true });
  worker.start();
}

const roles = { producer: answerRequests, "result-reader": answerRequests, worker: work };
roles[process.argv[2]]();
