// Code generated from the JSON Schemas of Celery Wire. DO NOT EDIT.
/* eslint-disable */

/**
 * One member's outcome, in the sorted set celery-taskset-meta-GROUP.j.
 *
 * @minItems 4
 * @maxItems 4
 */
export type ChordPart = [1, string, "SUCCESS" | "FAILURE" | "REVOKED", unknown];
/**
 * A signature that is a chain, a group or a chord.
 */
export type CompositeSignature = Signature & {
  [k: string]: unknown;
} & {
  /**
   * The kind of workflow.
   */
  subtask_type: "chain" | "group" | "chord";
  [k: string]: unknown;
};
/**
 * The value of a reply to `active`: the running tasks.
 */
export type ControlActiveReply = TaskDescription[];
/**
 * The value of a reply to `active_queues`: the queues consumed.
 */
export type ControlActiveQueuesReply = {
  /**
   * Its name.
   */
  name: string;
  /**
   * The exchange that it is bound to.
   */
  exchange?: {
    /**
     * Its name.
     */
    name?: string;
    /**
     * Its type.
     */
    type?: string;
    [k: string]: unknown;
  } | null;
  /**
   * The key that it is bound with.
   */
  routing_key?: string | null;
  [k: string]: unknown;
}[];
/**
 * The value of a reply to `election`: null, since the answers are events.
 */
export type ControlElectionReply = null;
/**
 * The value of a reply to `heartbeat`: null, since the answer is an event.
 */
export type ControlHeartbeatReply = null;
/**
 * The value of a reply to `hello`: what the worker knows, or null if the request was its own.
 */
export type ControlHelloReply = {
  /**
   * Task ids, oldest first. Up to Celery 5.6, the keys of an object.
   */
  revoked:
    | string[]
    | {
        [k: string]: unknown;
      };
  /**
   * The worker's logical clock.
   */
  clock: number;
  [k: string]: unknown;
} & ({
  /**
   * Task ids, oldest first. Up to Celery 5.6, the keys of an object.
   */
  revoked:
    | string[]
    | {
        [k: string]: unknown;
      };
  /**
   * The worker's logical clock.
   */
  clock: number;
  [k: string]: unknown;
} | null);
/**
 * The value of a reply to `registered`: task names, each alone or followed by a space and details in square brackets.
 */
export type ControlRegisteredReply = string[];
/**
 * The value of a reply to `reserved`: the tasks that wait for a process.
 */
export type ControlReservedReply = TaskDescription[];
/**
 * The value of a reply to `revoked`: the task ids remembered as revoked.
 */
export type ControlRevokedReply = string[];
/**
 * The value of a reply to `scheduled`: the tasks that wait for their ETA.
 */
export type ControlScheduledReply = {
  /**
   * When it is due.
   */
  eta: string | null;
  /**
   * Always 6 in Celery. It is not the task's priority.
   */
  priority?: number | null;
  request: TaskDescription2;
  [k: string]: unknown;
}[];
/**
 * The body of a message with the routing key task.multi: task events, oldest first.
 *
 * @minItems 1
 */
export type EventBatch = [Event, ...Event[]];
/**
 * One event. A type that is not listed here needs only the common fields.
 */
export type Event = {
  [k: string]: unknown;
} & {
  [k: string]: unknown;
} & {
  [k: string]: unknown;
} & {
  [k: string]: unknown;
} & {
  [k: string]: unknown;
} & {
  [k: string]: unknown;
} & {
  [k: string]: unknown;
} & {
  [k: string]: unknown;
} & {
  [k: string]: unknown;
} & {
  /**
   * Only task events are batched.
   */
  type: string;
  [k: string]: unknown;
} & {
  /**
   * Only task events are batched.
   */
  type: string;
  [k: string]: unknown;
};
/**
 * One event. A type that is not listed here needs only the common fields.
 */
export type Event1 = {
  [k: string]: unknown;
} & {
  /**
   * A group, a dash and what happened.
   */
  type: string;
  /**
   * The sender's node name.
   */
  hostname: string;
  /**
   * Unix time, in seconds.
   */
  timestamp: number;
  /**
   * The sender's logical clock. A worker always sends it.
   */
  clock?: number;
  /**
   * The sender's main process.
   */
  pid?: number;
  /**
   * The sender's time zone, in hours west of UTC. It is best left out, because Celery's monitor shifts the timestamp by it.
   */
  utcoffset?: number;
  /**
   * The task id.
   */
  uuid?: string;
  /**
   * The task name, or the header `shadow`.
   */
  name?: string;
  /**
   * The positional arguments, as text for people.
   */
  args?: string | null;
  /**
   * The keyword arguments, as text for people.
   */
  kwargs?: string | null;
  /**
   * How many times it has been retried.
   */
  retries?: number | null;
  /**
   * When it is due.
   */
  eta?: string | null;
  /**
   * When it expires.
   */
  expires?: string | null;
  /**
   * The first task of its workflow.
   */
  root_id?: string | null;
  /**
   * The task that sent it.
   */
  parent_id?: string | null;
  /**
   * Only when sent: the queue.
   */
  queue?: string | null;
  /**
   * Only when sent: the exchange.
   */
  exchange?: string | null;
  /**
   * Only when sent: the routing key.
   */
  routing_key?: string | null;
  /**
   * The return value, as text for people.
   */
  result?: string | null;
  /**
   * How long it ran, in seconds.
   */
  runtime?: number | null;
  /**
   * The error, as text for people.
   */
  exception?: string;
  /**
   * Where it arose, as text for people.
   */
  traceback?: string | null;
  /**
   * Whether the message returns to its queue.
   */
  requeue?: boolean | null;
  /**
   * Whether it was stopped as it ran.
   */
  terminated?: boolean;
  /**
   * Whether it had expired.
   */
  expired?: boolean;
  /**
   * The signal that stopped it.
   */
  signum?: number | string | null;
  /**
   * Seconds between heartbeats.
   */
  freq?: number;
  /**
   * Tasks running now.
   */
  active?: number;
  /**
   * Tasks started since the worker began.
   */
  processed?: number;
  /**
   * The machine's load over 1, 5 and 15 minutes.
   *
   * @minItems 3
   * @maxItems 3
   */
  loadavg?: [number, number, number];
  /**
   * The software.
   */
  sw_ident?: string;
  /**
   * Its version.
   */
  sw_ver?: string;
  /**
   * The operating system.
   */
  sw_sys?: string;
  /**
   * The election.
   */
  id?: string;
  /**
   * What kind of action it is.
   */
  topic?: string;
  /**
   * What the winner does.
   */
  action?: {
    [k: string]: unknown;
  } | null;
  /**
   * The version of the procedure, 1.
   */
  cver?: number;
  [k: string]: unknown;
};
/**
 * One message on Redis: the JSON text of a list element. The envelope says nothing of what its body holds; task-message does.
 */
export type RedisEnvelope = {
  [k: string]: unknown;
} & {
  /**
   * The serialized body, written as properties.body_encoding says.
   */
  body: string;
  /**
   * The body's serializer. Note the hyphen.
   */
  "content-type": string;
  /**
   * The body's character encoding, or binary. Note the hyphen.
   */
  "content-encoding"?: string | null;
  /**
   * The message's headers.
   */
  headers?: {
    [k: string]: unknown;
  };
  /**
   * The message's properties. Celery also leaks here any send option that it does not know.
   */
  properties: {
    /**
     * The key of the message in `unacked` while a consumer holds it. Unique to this message: two that share a tag overwrite each other.
     */
    delivery_tag: string;
    /**
     * Where the message was sent, and so where it goes when it is restored or retried.
     */
    delivery_info: {
      /**
       * The exchange. Empty for a message sent straight to a queue.
       */
      exchange: string;
      /**
       * The routing key. With an empty exchange it is the queue's name.
       */
      routing_key: string;
      /**
       * True on a message that a consumer has put back on its queue.
       */
      redelivered?: boolean;
      [k: string]: unknown;
    };
    /**
     * base64, as Celery always sends. With utf-8, or when absent, the body is plain text.
     */
    body_encoding?: "base64" | "utf-8";
    /**
     * The id of the task that the message is about.
     */
    correlation_id?: string | null;
    /**
     * The list that receives rpc results.
     */
    reply_to?: string | null;
    /**
     * Kept for parity with AMQP. It has no effect on Redis.
     */
    delivery_mode?: 1 | 2;
    /**
     * The priority, which decides the list that the message is put on. 0 is the most urgent.
     */
    priority?: number | null;
    /**
     * A time to live in milliseconds, which Redis ignores.
     */
    expiration?: string;
    [k: string]: unknown;
  };
  [k: string]: unknown;
};
/**
 * A value of the Redis hash `unacked`, whose field is the delivery tag: [envelope, exchange, routing key]. It is all that is needed to restore the message.
 *
 * @minItems 3
 * @maxItems 3
 */
export type RedisUnackedEntry = [RedisEnvelope1, string, string];
/**
 * One message on Redis: the JSON text of a list element. The envelope says nothing of what its body holds; task-message does.
 */
export type RedisEnvelope1 = {
  [k: string]: unknown;
} & {
  [k: string]: unknown;
} & {
  [k: string]: unknown;
} & {
  /**
   * The serialized body, written as properties.body_encoding says.
   */
  body: string;
  /**
   * The body's serializer. Note the hyphen.
   */
  "content-type": string;
  /**
   * The body's character encoding, or binary. Note the hyphen.
   */
  "content-encoding"?: string | null;
  /**
   * The message's headers.
   */
  headers?: {
    [k: string]: unknown;
  };
  /**
   * The message's properties. Celery also leaks here any send option that it does not know.
   */
  properties: {
    /**
     * The key of the message in `unacked` while a consumer holds it. Unique to this message: two that share a tag overwrite each other.
     */
    delivery_tag: string;
    /**
     * Where the message was sent, and so where it goes when it is restored or retried.
     */
    delivery_info: {
      /**
       * The exchange. Empty for a message sent straight to a queue.
       */
      exchange: string;
      /**
       * The routing key. With an empty exchange it is the queue's name.
       */
      routing_key: string;
      /**
       * True on a message that a consumer has put back on its queue.
       */
      redelivered?: boolean;
      [k: string]: unknown;
    };
    /**
     * base64, as Celery always sends. With utf-8, or when absent, the body is plain text.
     */
    body_encoding?: "base64" | "utf-8";
    /**
     * The id of the task that the message is about.
     */
    correlation_id?: string | null;
    /**
     * The list that receives rpc results.
     */
    reply_to?: string | null;
    /**
     * Kept for parity with AMQP. It has no effect on Redis.
     */
    delivery_mode?: 1 | 2;
    /**
     * The priority, which decides the list that the message is put on. 0 is the most urgent.
     */
    priority?: number | null;
    /**
     * A time to live in milliseconds, which Redis ignores.
     */
    expiration?: string;
    [k: string]: unknown;
  };
  [k: string]: unknown;
};
/**
 * One state of a task: the value of celery-task-meta-<id> on Redis, or the body of an rpc message. An extended result also has each stamp as a key of its own.
 */
export type TaskResult = {
  [k: string]: unknown;
} & {
  /**
   * SUCCESS, FAILURE and REVOKED are final. STARTED, RETRY and states that the application makes up are not.
   */
  status: string;
  /**
   * Any value: what the task returned, an exception, or the details of an unfinished state. Null, not absent, when there is nothing.
   */
  result:
    | null
    | boolean
    | number
    | string
    | unknown[]
    | {
        [k: string]: unknown;
      };
  /**
   * The id of the task. A waiting client matches results to tasks by it.
   */
  task_id: string;
  /**
   * Where the error arose, as text for people. It can be null even on FAILURE.
   */
  traceback?: string | null;
  /**
   * The tasks and groups that this task sent.
   */
  children?: ResultReference[] | null;
  /**
   * When the task reached a final state. Null before that.
   */
  date_done?: string | null;
  /**
   * The id of the task that sent this one.
   */
  parent_id?: string | null;
  /**
   * The id of the group that the task belongs to.
   */
  group_id?: string | null;
  /**
   * Extended results only. The name of the task.
   */
  name?: string | null;
  /**
   * Extended results only. The positional arguments.
   */
  args?: unknown[] | null;
  /**
   * Extended results only. The keyword arguments.
   */
  kwargs?: {
    [k: string]: unknown;
  } | null;
  /**
   * Extended results only. The node name of the worker.
   */
  worker?: string | null;
  /**
   * Extended results only. How many times the task had been retried.
   */
  retries?: number | null;
  /**
   * Extended results only. The message's routing key, which is not always the name of a queue.
   */
  queue?: string | null;
  /**
   * Extended results only. The names of the task's stamps.
   */
  stamped_headers?: string[] | null;
  [k: string]: unknown;
};
/**
 * A task or a group: [[id, parent], members].
 *
 * @minItems 2
 * @maxItems 2
 */
export type ResultReference = [[string, ResultReference | null], ResultReference[] | null];
/**
 * The group and its members.
 *
 * @minItems 2
 * @maxItems 2
 */
export type Entry = [[string, null | Entry1], Entry1[] | null];
/**
 * A task or a group: [[id, parent], members].
 *
 * @minItems 2
 * @maxItems 2
 */
export type Entry1 = [[string, null | Entry1], Entry1[] | null];
/**
 * The time limits of this run. Null or absent leaves the worker's own limits in force.
 *
 * @minItems 2
 * @maxItems 2
 */
export type TimeLimits = [number | null, number | null] | null;
/**
 * The decoded body of a protocol 2 task message: [args, kwargs, embed]. All three elements are always there.
 *
 * @minItems 3
 * @maxItems 3
 */
export type TaskBodyV2 = [
  unknown[],
  {
    [k: string]: unknown;
  },
  {
    /**
     * Tasks to send when this one succeeds.
     */
    callbacks?: Signature[] | null;
    /**
     * Tasks to send when this one fails.
     */
    errbacks?: Signature[] | null;
    /**
     * The remaining steps of a chain, in reverse: the last element runs next.
     */
    chain?: Signature[] | null;
    /**
     * The chord's body, sent when every member of the task's group has finished.
     */
    chord?: Signature | null;
    [k: string]: unknown;
  } | null
];
/**
 * The time limits of this run. Null or absent leaves the worker's own limits in force.
 *
 * @minItems 2
 * @maxItems 2
 */
export type TimeLimits1 = [number | null, number | null] | null;
/**
 * The message's properties.
 */
export type TaskProperties = {
  [k: string]: unknown;
} & {
  /**
   * The body's serializer, such as application/json or application/x-msgpack. It is compared as plain text, so it has no parameter such as charset.
   */
  content_type: string;
  /**
   * utf-8 for a text serializer and binary for a binary one. It never names a compression or base64.
   */
  content_encoding?: string | null;
  /**
   * The task id. A worker copies it to each rpc result.
   */
  correlation_id?: string | null;
  /**
   * The queue for rpc results. Empty, null or absent means that none are sent.
   */
  reply_to?: string | null;
  /**
   * 2 asks RabbitMQ to keep the message on disk, 1 does not. It has no effect on Redis.
   */
  delivery_mode?: 1 | 2;
  /**
   * The priority. Higher is more urgent on RabbitMQ, lower on Redis.
   */
  priority?: number | null;
  /**
   * The message's time to live, in whole milliseconds, as text. RabbitMQ drops the message after it; Redis ignores it.
   */
  expiration?: string;
  [k: string]: unknown;
};
/**
 * The properties of a task message, under their AMQP names. On Redis, content_type and content_encoding are the envelope's content-type and content-encoding, and the rest are its properties.
 */
export type TaskProperties1 = {
  [k: string]: unknown;
} & {
  /**
   * The body's serializer, such as application/json or application/x-msgpack. It is compared as plain text, so it has no parameter such as charset.
   */
  content_type: string;
  /**
   * utf-8 for a text serializer and binary for a binary one. It never names a compression or base64.
   */
  content_encoding?: string | null;
  /**
   * The task id. A worker copies it to each rpc result.
   */
  correlation_id?: string | null;
  /**
   * The queue for rpc results. Empty, null or absent means that none are sent.
   */
  reply_to?: string | null;
  /**
   * 2 asks RabbitMQ to keep the message on disk, 1 does not. It has no effect on Redis.
   */
  delivery_mode?: 1 | 2;
  /**
   * The priority. Higher is more urgent on RabbitMQ, lower on Redis.
   */
  priority?: number | null;
  /**
   * The message's time to live, in whole milliseconds, as text. RabbitMQ drops the message after it; Redis ignores it.
   */
  expiration?: string;
  [k: string]: unknown;
};
/**
 * A value that JSON has no type for. Celery reads every object with exactly these two keys as one, wherever it stands in a JSON body or result. Types that an application registers for itself are not covered.
 */
export type TypedValue = {
  [k: string]: unknown;
} & {
  /**
   * The type. A Celery worker discards a message that holds one it does not know.
   */
  __type__: "datetime" | "date" | "time" | "decimal" | "uuid" | "bytes" | "base64";
  /**
   * The value: an object for uuid, and text for every other type.
   */
  __value__:
    | string
    | {
        [k: string]: unknown;
      };
};

export interface Wire {
  "attempts-record"?: AttemptsRecord;
  "beat-state"?: BeatSState;
  "chord-part"?: ChordPart;
  "composite-signature"?: CompositeSignature;
  "control-active-arguments"?: ControlActiveArguments;
  "control-active-reply"?: ControlActiveReply;
  "control-active_queues-arguments"?: ControlActiveQueuesArguments;
  "control-active_queues-reply"?: ControlActiveQueuesReply;
  "control-add_consumer-arguments"?: ControlAddConsumerArguments;
  "control-add_consumer-reply"?: ControlAddConsumerReply;
  "control-autoscale-arguments"?: ControlAutoscaleArguments;
  "control-autoscale-reply"?: ControlAutoscaleReply;
  "control-cancel_consumer-arguments"?: ControlCancelConsumerArguments;
  "control-cancel_consumer-reply"?: ControlCancelConsumerReply;
  "control-clock-arguments"?: ControlClockArguments;
  "control-clock-reply"?: ControlClockReply;
  "control-conf-arguments"?: ControlConfArguments;
  "control-conf-reply"?: ControlConfReply;
  "control-disable_events-arguments"?: ControlDisableEventsArguments;
  "control-disable_events-reply"?: ControlDisableEventsReply;
  "control-election-arguments"?: ControlElectionArguments;
  "control-election-reply"?: ControlElectionReply;
  "control-enable_events-arguments"?: ControlEnableEventsArguments;
  "control-enable_events-reply"?: ControlEnableEventsReply;
  "control-heartbeat-arguments"?: ControlHeartbeatArguments;
  "control-heartbeat-reply"?: ControlHeartbeatReply;
  "control-hello-arguments"?: ControlHelloArguments;
  "control-hello-reply"?: ControlHelloReply;
  "control-ping-arguments"?: ControlPingArguments;
  "control-ping-reply"?: ControlPingReply;
  "control-pool_grow-arguments"?: ControlPoolGrowArguments;
  "control-pool_grow-reply"?: ControlPoolGrowReply;
  "control-pool_restart-arguments"?: ControlPoolRestartArguments;
  "control-pool_restart-reply"?: ControlPoolRestartReply;
  "control-pool_shrink-arguments"?: ControlPoolShrinkArguments;
  "control-pool_shrink-reply"?: ControlPoolShrinkReply;
  "control-query_task-arguments"?: ControlQueryTaskArguments;
  "control-query_task-reply"?: ControlQueryTaskReply;
  "control-rate_limit-arguments"?: ControlRateLimitArguments;
  "control-rate_limit-reply"?: ControlRateLimitReply;
  "control-registered-arguments"?: ControlRegisteredArguments;
  "control-registered-reply"?: ControlRegisteredReply;
  "control-reply"?: ControlReply;
  "control-report-arguments"?: ControlReportArguments;
  "control-report-reply"?: ControlReportReply;
  "control-request"?: ControlRequest;
  "control-reserved-arguments"?: ControlReservedArguments;
  "control-reserved-reply"?: ControlReservedReply;
  "control-revoke-arguments"?: ControlRevokeArguments;
  "control-revoke-reply"?: ControlRevokeReply;
  "control-revoke_by_stamped_headers-arguments"?: ControlRevokeByStampedHeadersArguments;
  "control-revoke_by_stamped_headers-reply"?: ControlRevokeByStampedHeadersReply;
  "control-revoked-arguments"?: ControlRevokedArguments;
  "control-revoked-reply"?: ControlRevokedReply;
  "control-scheduled-arguments"?: ControlScheduledArguments;
  "control-scheduled-reply"?: ControlScheduledReply;
  "control-shutdown-arguments"?: ControlShutdownArguments;
  "control-shutdown-reply"?: ControlShutdownReply;
  "control-stats-arguments"?: ControlStatsArguments;
  "control-stats-reply"?: ControlStatsReply;
  "control-terminate-arguments"?: ControlTerminateArguments;
  "control-terminate-reply"?: ControlTerminateReply;
  "control-time_limit-arguments"?: ControlTimeLimitArguments;
  "control-time_limit-reply"?: ControlTimeLimitReply;
  "event-batch"?: EventBatch;
  event?: Event1;
  exception?: StoredException;
  "parking-record"?: ParkingRecord;
  "quarantine-label"?: QuarantineLabel;
  "redis-envelope"?: RedisEnvelope;
  "redis-unacked-entry"?: RedisUnackedEntry;
  result?: TaskResult;
  revocation?: Revocation;
  "saved-group"?: SavedGroup;
  signature?: Signature;
  "task-body-v1"?: TaskBodyV1;
  "task-body-v2"?: TaskBodyV2;
  "task-headers-v2"?: TaskHeadersV2;
  "task-message"?: TaskMessage;
  "task-properties"?: TaskProperties1;
  "typed-value"?: TypedValue;
}
/**
 * Changes to the counts of attempts on RabbitMQ. Part of the safety profile; Celery has none.
 */
export interface AttemptsRecord {
  /**
   * The version of the format.
   */
  version: 1;
  /**
   * The fingerprints whose counts rise by one.
   */
  started?: string[];
  /**
   * The fingerprints whose counts are deleted first.
   */
  ended?: string[];
  [k: string]: unknown;
}
/**
 * The last tick of each periodic task, which the reference keeps on the broker. Celery has none there.
 */
export interface BeatSState {
  /**
   * The version of the format.
   */
  version: 2;
  /**
   * The periodic tasks, by name. Each has a record for each call and schedule that some beat has under that name.
   */
  entries: {
    [k: string]: {
      /**
       * A digest of what the entry sends, and where to. Empty in a record that was migrated from version 1.
       */
      call: string;
      /**
       * The schedule as text, by which a change is noticed.
       */
      schedule: string;
      /**
       * The Unix time up to which every tick has been dealt with.
       */
      last: number;
      /**
       * The Unix time at which a beat that has the entry last wrote the state.
       */
      seen: number;
      /**
       * The Unix time of the latest tick that was sent.
       */
      sent?: number;
      [k: string]: unknown;
    }[];
  };
  /**
   * The lock of a beat that runs a Celery scheduler. Absent while no beat holds it.
   */
  lock?: {
    /**
     * Unique to the beat that holds the lock.
     */
    owner: string;
    /**
     * It rises with each write of the owner's.
     */
    renewal: number;
    [k: string]: unknown;
  };
  [k: string]: unknown;
}
/**
 * A call that has not been sent yet: a callback, an errback, a step of a chain or the body of a chord.
 */
export interface Signature {
  /**
   * The name of the task. A nested workflow has a built-in name, such as celery.group.
   */
  task: string;
  /**
   * The positional arguments. The previous task's result goes in front of them, unless `immutable` is true.
   */
  args: unknown[];
  /**
   * The keyword arguments. A nested workflow keeps its members here.
   */
  kwargs: {
    [k: string]: unknown;
  };
  /**
   * How to send the call. Any option of Celery's apply_async can appear.
   */
  options: {
    /**
     * The id that the task will have, when it is fixed in advance.
     */
    task_id?: string | null;
    /**
     * The queue for the task's rpc results.
     */
    reply_to?: string | null;
    /**
     * The id of the group that the task will belong to.
     */
    group_id?: string | null;
    /**
     * The task's position in its group, counted from 0.
     */
    group_index?: number | null;
    /**
     * Seconds to wait, counted from when the call is sent.
     */
    countdown?: number | null;
    /**
     * The earliest start: a time, as a string or as a typed value.
     */
    eta?:
      | (string | null)
      | {
          [k: string]: unknown;
        };
    /**
     * The latest start: a time, as a string or as a typed value, or seconds counted from when the call is sent.
     */
    expires?:
      | (string | null)
      | {
          [k: string]: unknown;
        }
      | number;
    /**
     * The hard time limit, in seconds.
     */
    time_limit?: number | null;
    /**
     * The soft time limit, in seconds.
     */
    soft_time_limit?: number | null;
    /**
     * The priority to send the call with.
     */
    priority?: number | null;
    [k: string]: unknown;
  };
  /**
   * The kind of workflow. Null or absent for a single task.
   */
  subtask_type?: "chain" | "group" | "chord" | "chunks" | "xmap" | "xstarmap" | null;
  /**
   * True if the call takes no result from the previous task. Null or absent means false.
   */
  immutable?: boolean | null;
  [k: string]: unknown;
}
/**
 * The arguments of `active`, which lists running tasks.
 */
export interface ControlActiveArguments {
  /**
   * Whether to send the tasks' arguments as text.
   */
  safe?: boolean | null;
  [k: string]: unknown;
}
/**
 * A task that the worker holds.
 */
export interface TaskDescription {
  /**
   * The task id.
   */
  id: string;
  /**
   * The task name, or the header `shadow`.
   */
  name: string;
  /**
   * The positional arguments, or text for people.
   */
  args: unknown[] | string;
  /**
   * The keyword arguments, or text for people.
   */
  kwargs:
    | {
        [k: string]: unknown;
      }
    | string;
  /**
   * The task name.
   */
  type?: string;
  /**
   * The node name.
   */
  hostname?: string;
  /**
   * The Unix time at which it started.
   */
  time_start?: number | null;
  /**
   * Whether its message is acknowledged.
   */
  acknowledged?: boolean;
  /**
   * How its message arrived.
   */
  delivery_info?: {
    [k: string]: unknown;
  } | null;
  /**
   * The process that runs it.
   */
  worker_pid?: number | null;
  [k: string]: unknown;
}
/**
 * The arguments of `active_queues`, which lists the queues that a worker consumes. It takes none.
 */
export interface ControlActiveQueuesArguments {
  [k: string]: unknown;
}
/**
 * The arguments of `add_consumer`, which has a worker consume a further queue.
 */
export interface ControlAddConsumerArguments {
  /**
   * The queue's name.
   */
  queue: string;
  /**
   * The exchange to bind it to. Null means one with the queue's name.
   */
  exchange?: string | null;
  /**
   * The exchange's type. Null means direct.
   */
  exchange_type?: string | null;
  /**
   * The key to bind it with.
   */
  routing_key?: string | null;
  [k: string]: unknown;
}
/**
 * The value of a reply to `add_consumer`, unless it is an error.
 */
export interface ControlAddConsumerReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `autoscale`, which sets the range of the pool's size.
 */
export interface ControlAutoscaleArguments {
  /**
   * The largest size. Null leaves it as it is.
   */
  max?: number | null;
  /**
   * The smallest size. Null leaves it as it is.
   */
  min?: number | null;
  [k: string]: unknown;
}
/**
 * The value of a reply to `autoscale`, unless it is an error.
 */
export interface ControlAutoscaleReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `cancel_consumer`, which has a worker stop consuming a queue.
 */
export interface ControlCancelConsumerArguments {
  /**
   * The queue's name.
   */
  queue: string;
  [k: string]: unknown;
}
/**
 * The value of a reply to `cancel_consumer`, unless it is an error.
 */
export interface ControlCancelConsumerReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `clock`, which reads a worker's logical clock. It takes none.
 */
export interface ControlClockArguments {
  [k: string]: unknown;
}
/**
 * The value of a reply to `clock`: the logical clock.
 */
export interface ControlClockReply {
  /**
   * The worker's logical clock.
   */
  clock: number;
  [k: string]: unknown;
}
/**
 * The arguments of `conf`, which lists a worker's settings.
 */
export interface ControlConfArguments {
  /**
   * Whether to list settings that were left at their defaults.
   */
  with_defaults?: boolean | null;
  [k: string]: unknown;
}
/**
 * The value of a reply to `conf`: settings by name, with secrets masked.
 */
export interface ControlConfReply {
  [k: string]: unknown;
}
/**
 * The arguments of `disable_events`, which switches task events off. It takes none.
 */
export interface ControlDisableEventsArguments {
  [k: string]: unknown;
}
/**
 * The value of a reply to `disable_events`, unless it is an error.
 */
export interface ControlDisableEventsReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `election`, which has the workers choose one of themselves to act.
 */
export interface ControlElectionArguments {
  /**
   * Names this election.
   */
  id: string;
  /**
   * What kind of action it is. Celery knows `task`.
   */
  topic: string;
  /**
   * For the topic `task`, the signature to send.
   */
  action?: {
    [k: string]: unknown;
  } | null;
  [k: string]: unknown;
}
/**
 * The arguments of `enable_events`, which switches task events on. It takes none.
 */
export interface ControlEnableEventsArguments {
  [k: string]: unknown;
}
/**
 * The value of a reply to `enable_events`, unless it is an error.
 */
export interface ControlEnableEventsReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `heartbeat`, which asks for a heartbeat at once. It takes none.
 */
export interface ControlHeartbeatArguments {
  [k: string]: unknown;
}
/**
 * The arguments of `hello`, which exchanges revoked ids with a starting worker.
 */
export interface ControlHelloArguments {
  /**
   * The starting worker's node name.
   */
  from_node: string;
  /**
   * The ids that it knows.
   */
  revoked?:
    | (
        | string[]
        | {
            [k: string]: unknown;
          }
      )
    | null;
  [k: string]: unknown;
}
/**
 * The arguments of `ping`, which asks whether a worker is alive. It takes none.
 */
export interface ControlPingArguments {
  [k: string]: unknown;
}
/**
 * The value of a reply to `ping`: a sign of life.
 */
export interface ControlPingReply {
  /**
   * Always this word.
   */
  ok: "pong";
  [k: string]: unknown;
}
/**
 * The arguments of `pool_grow`, which adds processes to the pool.
 */
export interface ControlPoolGrowArguments {
  /**
   * How many processes. 1 if absent.
   */
  n?: number;
  [k: string]: unknown;
}
/**
 * The value of a reply to `pool_grow`, unless it is an error.
 */
export interface ControlPoolGrowReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `pool_restart`, which replaces the processes of the pool.
 */
export interface ControlPoolRestartArguments {
  /**
   * Python modules to import first.
   */
  modules?: string[] | null;
  /**
   * Whether to import again those already imported.
   */
  reload?: boolean | null;
  /**
   * Always null: a Python function cannot be sent.
   */
  reloader?: null;
  [k: string]: unknown;
}
/**
 * The value of a reply to `pool_restart`, unless it is an error.
 */
export interface ControlPoolRestartReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `pool_shrink`, which removes idle processes from the pool.
 */
export interface ControlPoolShrinkArguments {
  /**
   * How many processes. 1 if absent.
   */
  n?: number;
  [k: string]: unknown;
}
/**
 * The value of a reply to `pool_shrink`, unless it is an error.
 */
export interface ControlPoolShrinkReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `query_task`, which describes tasks by id.
 */
export interface ControlQueryTaskArguments {
  /**
   * The tasks.
   */
  ids: string | string[];
  [k: string]: unknown;
}
/**
 * The value of a reply to `query_task`: each known task, under its id.
 */
export interface ControlQueryTaskReply {
  /**
   * @minItems 2
   * @maxItems 2
   */
  [k: string]: ["active" | "reserved" | "scheduled" | "ready", TaskDescription1];
}
/**
 * A task that the worker holds.
 */
export interface TaskDescription1 {
  /**
   * The task id.
   */
  id: string;
  /**
   * The task name, or the header `shadow`.
   */
  name: string;
  /**
   * The positional arguments, or text for people.
   */
  args: unknown[] | string;
  /**
   * The keyword arguments, or text for people.
   */
  kwargs:
    | {
        [k: string]: unknown;
      }
    | string;
  /**
   * The task name.
   */
  type?: string;
  /**
   * The node name.
   */
  hostname?: string;
  /**
   * The Unix time at which it started.
   */
  time_start?: number | null;
  /**
   * Whether its message is acknowledged.
   */
  acknowledged?: boolean;
  /**
   * How its message arrived.
   */
  delivery_info?: {
    [k: string]: unknown;
  } | null;
  /**
   * The process that runs it.
   */
  worker_pid?: number | null;
  [k: string]: unknown;
}
/**
 * The arguments of `rate_limit`, which sets how often a task can start.
 */
export interface ControlRateLimitArguments {
  /**
   * The task name.
   */
  task_name: string;
  /**
   * Such as 10/m. A bare number is per second. Zero or null lifts the limit.
   */
  rate_limit: string | number | null;
  [k: string]: unknown;
}
/**
 * The value of a reply to `rate_limit`, unless it is an error.
 */
export interface ControlRateLimitReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `registered`, which lists the task names that a worker knows.
 */
export interface ControlRegisteredArguments {
  /**
   * Settings to show after each name.
   */
  taskinfoitems?: string[] | null;
  [k: string]: unknown;
}
/**
 * The body of a reply. Its one key is the worker's node name, which holds the command's value or an error.
 */
export interface ControlReply {
  [k: string]: unknown;
}
/**
 * The arguments of `report`, which describes a worker's software. It takes none.
 */
export interface ControlReportArguments {
  [k: string]: unknown;
}
/**
 * The value of a reply to `report`, unless it is an error.
 */
export interface ControlReportReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The body of a message on celery.pidbox. Each command has a schema of its own for `arguments`.
 */
export interface ControlRequest {
  /**
   * The command.
   */
  method: string;
  /**
   * The command's arguments, by name.
   */
  arguments?: {
    [k: string]: unknown;
  } | null;
  /**
   * The node names addressed. If there are none, `pattern` decides.
   */
  destination?: string[] | null;
  /**
   * Addresses the node names that match it. It is ignored without `matcher`.
   */
  pattern?: string | null;
  /**
   * How to read `pattern`.
   */
  matcher?: "glob" | "pcre" | null;
  /**
   * Comes back in the header `ticket` of each reply.
   */
  ticket?: string | null;
  /**
   * Where replies go. Without it there are none.
   */
  reply_to?: {
    /**
     * Normally reply.celery.pidbox.
     */
    exchange: string;
    /**
     * The key that the controller's queue is bound with.
     */
    routing_key: string;
    [k: string]: unknown;
  } | null;
  [k: string]: unknown;
}
/**
 * The arguments of `reserved`, which lists tasks that wait for a process. It takes none.
 */
export interface ControlReservedArguments {
  [k: string]: unknown;
}
/**
 * The arguments of `revoke`, which cancels tasks by id.
 */
export interface ControlRevokeArguments {
  /**
   * The tasks.
   */
  task_id: string | string[];
  /**
   * Whether to stop running tasks too.
   */
  terminate?: boolean | null;
  /**
   * What to stop a running task with.
   */
  signal?: string | number | null;
  [k: string]: unknown;
}
/**
 * The value of a reply to `revoke`, unless it is an error.
 */
export interface ControlRevokeReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `revoke_by_stamped_headers`, which cancels tasks by their stamps.
 */
export interface ControlRevokeByStampedHeadersArguments {
  /**
   * Stamp names, each with one value or an array of them. Celery's command line sends an array of name=value instead.
   */
  headers:
    | {
        [k: string]: unknown;
      }
    | string[];
  /**
   * Whether to stop running tasks too.
   */
  terminate?: boolean | null;
  /**
   * What to stop a running task with.
   */
  signal?: string | number | null;
  [k: string]: unknown;
}
/**
 * The value of a reply to `revoke_by_stamped_headers`, unless it is an error.
 */
export interface ControlRevokeByStampedHeadersReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `revoked`, which lists revoked task ids. It takes none.
 */
export interface ControlRevokedArguments {
  [k: string]: unknown;
}
/**
 * The arguments of `scheduled`, which lists tasks that wait for their ETA. It takes none.
 */
export interface ControlScheduledArguments {
  [k: string]: unknown;
}
/**
 * A task that the worker holds.
 */
export interface TaskDescription2 {
  /**
   * The task id.
   */
  id: string;
  /**
   * The task name, or the header `shadow`.
   */
  name: string;
  /**
   * The positional arguments, or text for people.
   */
  args: unknown[] | string;
  /**
   * The keyword arguments, or text for people.
   */
  kwargs:
    | {
        [k: string]: unknown;
      }
    | string;
  /**
   * The task name.
   */
  type?: string;
  /**
   * The node name.
   */
  hostname?: string;
  /**
   * The Unix time at which it started.
   */
  time_start?: number | null;
  /**
   * Whether its message is acknowledged.
   */
  acknowledged?: boolean;
  /**
   * How its message arrived.
   */
  delivery_info?: {
    [k: string]: unknown;
  } | null;
  /**
   * The process that runs it.
   */
  worker_pid?: number | null;
  [k: string]: unknown;
}
/**
 * The arguments of `shutdown`, which stops a worker. It takes none.
 */
export interface ControlShutdownArguments {
  [k: string]: unknown;
}
/**
 * The value of a reply to `shutdown`, if there is one. Celery sends none.
 */
export interface ControlShutdownReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `stats`, which reports figures about a worker. It takes none.
 */
export interface ControlStatsArguments {
  [k: string]: unknown;
}
/**
 * The value of a reply to `stats`: figures about the worker.
 */
export interface ControlStatsReply {
  /**
   * How many tasks it has started, by task name.
   */
  total: {
    [k: string]: number;
  };
  /**
   * Its main process.
   */
  pid: number;
  /**
   * Its logical clock, as a string of digits.
   */
  clock?: string;
  /**
   * Seconds since it started.
   */
  uptime?: number;
  /**
   * Its pool.
   */
  pool: {
    /**
     * How many tasks it was set up to run at once.
     */
    "max-concurrency": number;
    /**
     * The process ids.
     */
    processes?: number[];
    [k: string]: unknown;
  };
  /**
   * How many messages it claims at most.
   */
  prefetch_count?: number;
  /**
   * Its connection to the broker, without the password.
   */
  broker?: {
    [k: string]: unknown;
  };
  /**
   * Present if it was started with a range.
   */
  autoscaler?: {
    /**
     * The largest size.
     */
    max?: number;
    /**
     * The smallest size.
     */
    min?: number;
    /**
     * The size now.
     */
    current?: number;
    [k: string]: unknown;
  };
  [k: string]: unknown;
}
/**
 * The arguments of `terminate`, which cancels tasks and stops those that are running.
 */
export interface ControlTerminateArguments {
  /**
   * The tasks.
   */
  task_id: string | string[];
  /**
   * What to stop a running task with.
   */
  signal: string | number | null;
  [k: string]: unknown;
}
/**
 * The value of a reply to `terminate`, unless it is an error.
 */
export interface ControlTerminateReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The arguments of `time_limit`, which sets a task's time limits.
 */
export interface ControlTimeLimitArguments {
  /**
   * The task name.
   */
  task_name: string;
  /**
   * The hard limit in seconds, or null for none.
   */
  hard?: number | null;
  /**
   * The soft limit in seconds, or null for none.
   */
  soft?: number | null;
  [k: string]: unknown;
}
/**
 * The value of a reply to `time_limit`, unless it is an error.
 */
export interface ControlTimeLimitReply {
  /**
   * Text for people.
   */
  ok: string;
  [k: string]: unknown;
}
/**
 * The error in a FAILURE, RETRY or REVOKED result.
 */
export interface StoredException {
  /**
   * The name of the error's class, such as ValueError. A nested class has dots in it.
   */
  exc_type: string;
  /**
   * The error's arguments, of any type; most often one string, the message. Celery always writes an array, and reads a bare string as one argument.
   */
  exc_message?: unknown[] | string;
  /**
   * The Python module of the class, such as builtins. If it is null, absent or not loaded, Celery makes up a class of that name.
   */
  exc_module?: string | null;
  [k: string]: unknown;
}
/**
 * Says that a parking queue on RabbitMQ is in use. Part of the safety profile; Celery has none.
 */
export interface ParkingRecord {
  /**
   * The version of the format.
   */
  version: 1;
  /**
   * The task queue to which its messages return.
   */
  queue: string;
  /**
   * The milliseconds for which it delays each message.
   */
  step: number;
  /**
   * The priority of its messages.
   */
  priority: number;
  /**
   * The Unix time until which it may hold messages.
   */
  until: number;
  [k: string]: unknown;
}
/**
 * What is kept beside a quarantined message. Part of the safety profile; Celery has none.
 */
export interface QuarantineLabel {
  /**
   * The version of the format.
   */
  version: "1";
  /**
   * Names this entry.
   */
  id: string;
  /**
   * Why the message was not run, for a person to read.
   */
  reason: string;
  /**
   * When it was quarantined: ISO 8601 with a UTC offset.
   */
  time: string;
  /**
   * The node name of the worker.
   */
  worker: string;
  /**
   * The task id, or empty if it cannot be read.
   */
  task_id: string;
  /**
   * The task name, or empty if it cannot be read.
   */
  task: string;
  /**
   * On RabbitMQ, the original content header in Base64, unless it is in front of the body.
   */
  content_header?: string;
  /**
   * On RabbitMQ, how many bytes in front of the body are the original content header.
   */
  content_header_size?: string;
  [k: string]: unknown;
}
/**
 * The record of a revoke on the broker. Part of the safety profile; Celery has none.
 */
export interface Revocation {
  /**
   * The version of the format.
   */
  version: 1;
  /**
   * The revoked task ids.
   */
  ids: string[];
  /**
   * For each stamp, the values that are revoked.
   */
  stamps: {
    [k: string]: unknown[];
  };
  /**
   * True if the ids are from another worker's hello. They are then in that worker's order.
   */
  from_peer?: boolean;
  [k: string]: unknown;
}
/**
 * The value of celery-taskset-meta-GROUP in the result backend.
 */
export interface SavedGroup {
  result: Entry;
  [k: string]: unknown;
}
/**
 * The decoded body of a protocol 1 task message, which holds the options as well as the arguments.
 */
export interface TaskBodyV1 {
  /**
   * The name under which workers have registered the task.
   */
  task: string;
  /**
   * The task id, which also names its result. Usually a UUID, but any text serves. A retry keeps it.
   */
  id: string;
  /**
   * The positional arguments. Absent means none. Never null.
   */
  args?: unknown[];
  /**
   * The keyword arguments, by name. Absent means none. Never null or an array.
   */
  kwargs?: {
    [k: string]: unknown;
  };
  /**
   * How many times the task has been retried. Absent means 0. Never null: a Celery worker could not retry the task.
   */
  retries?: number;
  /**
   * The task does not start before this time. Null or absent means at once.
   */
  eta?: string | null;
  /**
   * The task does not start after this time. Null or absent means that it never expires.
   */
  expires?: string | null;
  /**
   * Whether the producer keeps its times in UTC. Absent means true.
   */
  utc?: boolean | null;
  timelimit?: TimeLimits;
  /**
   * The id of the group that the task belongs to. When present it overrides `group`.
   */
  taskset?: string | null;
  /**
   * The id of the group that the task belongs to. Celery writes the same value in `taskset`.
   */
  group?: string | null;
  /**
   * The task's position in its group, counted from 0.
   */
  group_index?: number | null;
  /**
   * Tasks to send when this one succeeds.
   */
  callbacks?: Signature[] | null;
  /**
   * Tasks to send when this one fails.
   */
  errbacks?: Signature[] | null;
  /**
   * The chord's body, sent when every member of the task's group has finished.
   */
  chord?: Signature | null;
  [k: string]: unknown;
}
/**
 * The headers of a protocol 2 task message. Other keys are the application's own headers, or were added by the broker.
 */
export interface TaskHeadersV2 {
  /**
   * The name under which workers have registered the task.
   */
  task: string;
  /**
   * The task id, which also names its result. Usually a UUID, but any text serves. A retry keeps it.
   */
  id: string;
  /**
   * The producer's language, such as "py". Workers do not act on it.
   */
  lang?: string | null;
  /**
   * A name to show in logs and events in place of `task`. It does not change which task runs.
   */
  shadow?: string | null;
  /**
   * The task does not start before this time. Null or absent means at once.
   */
  eta?: string | null;
  /**
   * The task does not start after this time. Null or absent means that it never expires.
   */
  expires?: string | null;
  /**
   * The id of the group that the task belongs to.
   */
  group?: string | null;
  /**
   * The task's position in its group, counted from 0.
   */
  group_index?: number | null;
  /**
   * How many times the task has been retried. Absent means 0. Never null: a Celery worker could not retry the task.
   */
  retries?: number;
  timelimit?: TimeLimits1;
  /**
   * The id of the first task of the workflow. A task sent from outside any task is its own root.
   */
  root_id?: string | null;
  /**
   * The id of the task that sent this one. On a retry it is the task's own id.
   */
  parent_id?: string | null;
  /**
   * The positional arguments as text for people. It may be cut short or masked, so it cannot be parsed.
   */
  argsrepr?: string | null;
  /**
   * The keyword arguments as text for people. It may be cut short or masked, so it cannot be parsed.
   */
  kwargsrepr?: string | null;
  /**
   * The name of the sending process. Celery writes gen<pid>@<host>.
   */
  origin?: string | null;
  /**
   * True asks the worker to store no result, false to store one. Null or absent leaves it to the task's own setting.
   */
  ignore_result?: boolean | null;
  /**
   * How many times a task with this id has replaced itself with another. Absent means 0.
   */
  replaced_task_nesting?: number;
  /**
   * The names of the task's stamps.
   */
  stamped_headers?: string[] | null;
  /**
   * The value of each stamp, by name.
   */
  stamps?: {
    [k: string]: unknown;
  } | null;
  /**
   * How the body is compressed. Absent means that it is not.
   */
  compression?:
    "application/x-gzip" | "application/x-bz2" | "application/x-lzma" | "application/x-brotli" | "application/zstd";
  /**
   * True on a message that a Redis consumer has put back on its queue.
   */
  redelivered?: boolean;
  [k: string]: unknown;
}
/**
 * A task message as it is on either broker, with the body decompressed and parsed. It is protocol 2 if it has the header `task`, and protocol 1 if not.
 */
export interface TaskMessage {
  properties: TaskProperties;
  /**
   * The message's headers. In protocol 1 they may be empty or absent.
   */
  headers?: {
    [k: string]: unknown;
  };
  /**
   * The parsed body: an array in protocol 2, an object in protocol 1. Typed values stay in their tagged form.
   */
  body:
    | unknown[]
    | {
        [k: string]: unknown;
      };
  [k: string]: unknown;
}
