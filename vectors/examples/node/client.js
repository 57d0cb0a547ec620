// Two functions of a Celery client, for vectors.test.js to check.

/** The Redis list for a queue and a priority (ROUTE-009, REDIS-019). */
function listName(prefix, queue, priority) {
  const step = [9, 6, 3].find((each) => priority >= each);
  return prefix + queue + (step ? `\x06\x16${step}` : "");
}

/** The message that retries a task, or null if it has no retries left (LIFE-020 to LIFE-026). */
function retryOf(message, countdown, maxRetries, now) {
  const retries = (message.headers.retries ?? 0) + 1;
  if (retries > maxRetries) return null;
  const eta = new Date(now.getTime() + countdown * 1000).toISOString();
  return { ...message, headers: { ...message.headers, retries, eta } };
}

module.exports = { listName, retryOf };
