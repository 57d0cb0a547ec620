// Code generated from the JSON Schemas of Celery Wire. DO NOT EDIT.

package wire

import "bytes"
import "errors"

import "encoding/json"

func UnmarshalWire(data []byte) (Wire, error) {
	var r Wire
	err := json.Unmarshal(data, &r)
	return r, err
}

func (r *Wire) Marshal() ([]byte, error) {
	return json.Marshal(r)
}

type Wire struct {
	AttemptsRecord                         *AttemptsRecord                            `json:"attempts-record,omitempty"`
	BeatState                              *BeatSState                                `json:"beat-state,omitempty"`
	ChordPart                              *[]interface{}                             `json:"chord-part,omitempty"`
	CompositeSignature                     *CompositeSignature                        `json:"composite-signature,omitempty"`
	ControlActiveArguments                 *ControlActiveArguments                    `json:"control-active-arguments,omitempty"`
	ControlActiveReply                     *[]TaskDescription                         `json:"control-active-reply,omitempty"`
	ControlActiveQueuesArguments           *map[string]interface{}                    `json:"control-active_queues-arguments,omitempty"`
	ControlActiveQueuesReply               *[]ControlActiveQueuesReply                `json:"control-active_queues-reply,omitempty"`
	ControlAddConsumerArguments            *ControlAddConsumerArguments               `json:"control-add_consumer-arguments,omitempty"`
	ControlAddConsumerReply                *ControlAddConsumerReplyClass              `json:"control-add_consumer-reply,omitempty"`
	ControlAutoscaleArguments              *ControlAutoscaleArguments                 `json:"control-autoscale-arguments,omitempty"`
	ControlAutoscaleReply                  *ControlAddConsumerReplyClass              `json:"control-autoscale-reply,omitempty"`
	ControlCancelConsumerArguments         *ControlCancelConsumerArguments            `json:"control-cancel_consumer-arguments,omitempty"`
	ControlCancelConsumerReply             *ControlAddConsumerReplyClass              `json:"control-cancel_consumer-reply,omitempty"`
	ControlClockArguments                  *map[string]interface{}                    `json:"control-clock-arguments,omitempty"`
	ControlClockReply                      *ControlClockReply                         `json:"control-clock-reply,omitempty"`
	ControlConfArguments                   *ControlConfArguments                      `json:"control-conf-arguments,omitempty"`
	ControlConfReply                       *map[string]interface{}                    `json:"control-conf-reply,omitempty"`
	ControlDisableEventsArguments          *map[string]interface{}                    `json:"control-disable_events-arguments,omitempty"`
	ControlDisableEventsReply              *ControlAddConsumerReplyClass              `json:"control-disable_events-reply,omitempty"`
	ControlElectionArguments               *ControlElectionArguments                  `json:"control-election-arguments,omitempty"`
	ControlElectionReply                   interface{}                                `json:"control-election-reply"`
	ControlEnableEventsArguments           *map[string]interface{}                    `json:"control-enable_events-arguments,omitempty"`
	ControlEnableEventsReply               *ControlAddConsumerReplyClass              `json:"control-enable_events-reply,omitempty"`
	ControlHeartbeatArguments              *map[string]interface{}                    `json:"control-heartbeat-arguments,omitempty"`
	ControlHeartbeatReply                  interface{}                                `json:"control-heartbeat-reply"`
	ControlHelloArguments                  *ControlHelloArguments                     `json:"control-hello-arguments,omitempty"`
	ControlHelloReply                      *ControlHelloReply                         `json:"control-hello-reply"`
	ControlPingArguments                   *map[string]interface{}                    `json:"control-ping-arguments,omitempty"`
	ControlPingReply                       *ControlPingReply                          `json:"control-ping-reply,omitempty"`
	ControlPoolGrowArguments               *ControlPoolGrowArguments                  `json:"control-pool_grow-arguments,omitempty"`
	ControlPoolGrowReply                   *ControlAddConsumerReplyClass              `json:"control-pool_grow-reply,omitempty"`
	ControlPoolRestartArguments            *ControlPoolRestartArguments               `json:"control-pool_restart-arguments,omitempty"`
	ControlPoolRestartReply                *ControlAddConsumerReplyClass              `json:"control-pool_restart-reply,omitempty"`
	ControlPoolShrinkArguments             *ControlPoolShrinkArguments                `json:"control-pool_shrink-arguments,omitempty"`
	ControlPoolShrinkReply                 *ControlAddConsumerReplyClass              `json:"control-pool_shrink-reply,omitempty"`
	ControlQueryTaskArguments              *ControlQueryTaskArguments                 `json:"control-query_task-arguments,omitempty"`
	ControlQueryTaskReply                  *map[string][]ControlQueryTaskReplyElement `json:"control-query_task-reply,omitempty"`
	ControlRateLimitArguments              *ControlRateLimitArguments                 `json:"control-rate_limit-arguments,omitempty"`
	ControlRateLimitReply                  *ControlAddConsumerReplyClass              `json:"control-rate_limit-reply,omitempty"`
	ControlRegisteredArguments             *ControlRegisteredArguments                `json:"control-registered-arguments,omitempty"`
	ControlRegisteredReply                 *[]string                                  `json:"control-registered-reply,omitempty"`
	ControlReply                           *map[string]interface{}                    `json:"control-reply,omitempty"`
	ControlReportArguments                 *map[string]interface{}                    `json:"control-report-arguments,omitempty"`
	ControlReportReply                     *ControlAddConsumerReplyClass              `json:"control-report-reply,omitempty"`
	ControlRequest                         *ControlRequest                            `json:"control-request,omitempty"`
	ControlReservedArguments               *map[string]interface{}                    `json:"control-reserved-arguments,omitempty"`
	ControlReservedReply                   *[]TaskDescription                         `json:"control-reserved-reply,omitempty"`
	ControlRevokeArguments                 *ControlRevokeArguments                    `json:"control-revoke-arguments,omitempty"`
	ControlRevokeReply                     *ControlAddConsumerReplyClass              `json:"control-revoke-reply,omitempty"`
	ControlRevokeByStampedHeadersArguments *ControlRevokeByStampedHeadersArguments    `json:"control-revoke_by_stamped_headers-arguments,omitempty"`
	ControlRevokeByStampedHeadersReply     *ControlAddConsumerReplyClass              `json:"control-revoke_by_stamped_headers-reply,omitempty"`
	ControlRevokedArguments                *map[string]interface{}                    `json:"control-revoked-arguments,omitempty"`
	ControlRevokedReply                    *[]string                                  `json:"control-revoked-reply,omitempty"`
	ControlScheduledArguments              *map[string]interface{}                    `json:"control-scheduled-arguments,omitempty"`
	ControlScheduledReply                  *[]ControlScheduledReply                   `json:"control-scheduled-reply,omitempty"`
	ControlShutdownArguments               *map[string]interface{}                    `json:"control-shutdown-arguments,omitempty"`
	ControlShutdownReply                   *ControlAddConsumerReplyClass              `json:"control-shutdown-reply,omitempty"`
	ControlStatsArguments                  *map[string]interface{}                    `json:"control-stats-arguments,omitempty"`
	ControlStatsReply                      *ControlStatsReply                         `json:"control-stats-reply,omitempty"`
	ControlTerminateArguments              *ControlTerminateArguments                 `json:"control-terminate-arguments,omitempty"`
	ControlTerminateReply                  *ControlAddConsumerReplyClass              `json:"control-terminate-reply,omitempty"`
	ControlTimeLimitArguments              *ControlTimeLimitArguments                 `json:"control-time_limit-arguments,omitempty"`
	ControlTimeLimitReply                  *ControlAddConsumerReplyClass              `json:"control-time_limit-reply,omitempty"`
	Event                                  *Event                                     `json:"event,omitempty"`
	EventBatch                             *[]EventBatchElement                       `json:"event-batch,omitempty"`
	Exception                              *StoredException                           `json:"exception,omitempty"`
	ParkingRecord                          *ParkingRecord                             `json:"parking-record,omitempty"`
	QuarantineLabel                        *QuarantineLabel                           `json:"quarantine-label,omitempty"`
	RedisEnvelope                          *RedisEnvelope                             `json:"redis-envelope,omitempty"`
	RedisUnackedEntry                      *[]RedisUnackedEntry                       `json:"redis-unacked-entry,omitempty"`
	Result                                 *TaskResult                                `json:"result,omitempty"`
	Revocation                             *Revocation                                `json:"revocation,omitempty"`
	SavedGroup                             *SavedGroup                                `json:"saved-group,omitempty"`
	Signature                              *Signature                                 `json:"signature,omitempty"`
	TaskBodyV1                             *TaskBodyV1                                `json:"task-body-v1,omitempty"`
	TaskBodyV2                             *[]TaskBodyV2Element                       `json:"task-body-v2,omitempty"`
	TaskHeadersV2                          *TaskHeadersV2                             `json:"task-headers-v2,omitempty"`
	TaskMessage                            *TaskMessage                               `json:"task-message,omitempty"`
	TaskProperties                         *TaskProperties                            `json:"task-properties,omitempty"`
	TypedValue                             *TypedValue                                `json:"typed-value,omitempty"`
}

// Changes to the counts of attempts on RabbitMQ. Part of the safety profile; Celery has
// none.
type AttemptsRecord struct {
	// The fingerprints whose counts are deleted first.
	Ended *[]string `json:"ended,omitempty"`
	// The fingerprints whose counts rise by one.
	Started *[]string `json:"started,omitempty"`
	// The version of the format.
	Version int64 `json:"version"`
}

// The last tick of each periodic task, which the reference keeps on the broker. Celery has
// none there.
type BeatSState struct {
	// The periodic tasks, by name. Each has a record for each call and schedule that some beat
	// has under that name.
	Entries map[string][]EntryClass `json:"entries"`
	// The lock of a beat that runs a Celery scheduler. Absent while no beat holds it.
	Lock *Lock `json:"lock,omitempty"`
	// The version of the format.
	Version int64 `json:"version"`
}

type EntryClass struct {
	// A digest of what the entry sends, and where to. Empty in a record that was migrated from
	// version 1.
	Call string `json:"call"`
	// The Unix time up to which every tick has been dealt with.
	Last float64 `json:"last"`
	// The schedule as text, by which a change is noticed.
	Schedule string `json:"schedule"`
	// The Unix time at which a beat that has the entry last wrote the state.
	Seen int64 `json:"seen"`
	// The Unix time of the latest tick that was sent.
	Sent *float64 `json:"sent,omitempty"`
}

// The lock of a beat that runs a Celery scheduler. Absent while no beat holds it.
type Lock struct {
	// Unique to the beat that holds the lock.
	Owner string `json:"owner"`
	// It rises with each write of the owner's.
	Renewal int64 `json:"renewal"`
}

// A signature that is a chain, a group or a chord.
//
// A call that has not been sent yet: a callback, an errback, a step of a chain or the body
// of a chord.
type CompositeSignature struct {
	// The kind of workflow.
	//
	// The kind of workflow. Null or absent for a single task.
	SubtaskType ControlReply `json:"subtask_type"`
	// The positional arguments. The previous task's result goes in front of them, unless
	// `immutable` is true.
	Args []interface{} `json:"args"`
	// True if the call takes no result from the previous task. Null or absent means false.
	Immutable *bool `json:"immutable"`
	// The keyword arguments. A nested workflow keeps its members here.
	Kwargs map[string]interface{} `json:"kwargs"`
	// How to send the call. Any option of Celery's apply_async can appear.
	Options Options `json:"options"`
	// The name of the task. A nested workflow has a built-in name, such as celery.group.
	Task string `json:"task"`
}

// How to send the call. Any option of Celery's apply_async can appear.
type Options struct {
	// Seconds to wait, counted from when the call is sent.
	Countdown *float64 `json:"countdown"`
	// The earliest start: a time, as a string or as a typed value.
	Eta *Eta `json:"eta"`
	// The latest start: a time, as a string or as a typed value, or seconds counted from when
	// the call is sent.
	Expires *Expires `json:"expires"`
	// The id of the group that the task will belong to.
	GroupID *string `json:"group_id"`
	// The task's position in its group, counted from 0.
	GroupIndex *int64 `json:"group_index"`
	// The priority to send the call with.
	Priority *int64 `json:"priority"`
	// The queue for the task's rpc results.
	ReplyTo *string `json:"reply_to"`
	// The soft time limit, in seconds.
	SoftTimeLimit *float64 `json:"soft_time_limit"`
	// The id that the task will have, when it is fixed in advance.
	TaskID *string `json:"task_id"`
	// The hard time limit, in seconds.
	TimeLimit *float64 `json:"time_limit"`
}

// The arguments of `active`, which lists running tasks.
type ControlActiveArguments struct {
	// Whether to send the tasks' arguments as text.
	Safe *bool `json:"safe"`
}

// One queue.
type ControlActiveQueuesReply struct {
	// The exchange that it is bound to.
	Exchange *Exchange `json:"exchange"`
	// Its name.
	Name string `json:"name"`
	// The key that it is bound with.
	RoutingKey *string `json:"routing_key"`
}

type Exchange struct {
	// Its name.
	Name *string `json:"name,omitempty"`
	// Its type.
	Type *string `json:"type,omitempty"`
}

// A task that the worker holds.
//
// The task.
type TaskDescription struct {
	// Whether its message is acknowledged.
	Acknowledged *bool `json:"acknowledged,omitempty"`
	// The positional arguments, or text for people.
	Args *Args `json:"args"`
	// How its message arrived.
	DeliveryInfo map[string]interface{} `json:"delivery_info"`
	// The node name.
	Hostname *string `json:"hostname,omitempty"`
	// The task id.
	ID string `json:"id"`
	// The keyword arguments, or text for people.
	Kwargs *Kwargs `json:"kwargs"`
	// The task name, or the header `shadow`.
	Name string `json:"name"`
	// The Unix time at which it started.
	TimeStart *float64 `json:"time_start"`
	// The task name.
	Type *string `json:"type,omitempty"`
	// The process that runs it.
	WorkerPID *int64 `json:"worker_pid"`
}

// The arguments of `add_consumer`, which has a worker consume a further queue.
type ControlAddConsumerArguments struct {
	// The exchange to bind it to. Null means one with the queue's name.
	Exchange *string `json:"exchange"`
	// The exchange's type. Null means direct.
	ExchangeType *string `json:"exchange_type"`
	// The queue's name.
	Queue string `json:"queue"`
	// The key to bind it with.
	RoutingKey *string `json:"routing_key"`
}

// The value of a reply to `add_consumer`, unless it is an error.
//
// The command was accepted.
//
// The value of a reply to `autoscale`, unless it is an error.
//
// The value of a reply to `cancel_consumer`, unless it is an error.
//
// The value of a reply to `disable_events`, unless it is an error.
//
// The value of a reply to `enable_events`, unless it is an error.
//
// The value of a reply to `pool_grow`, unless it is an error.
//
// The value of a reply to `pool_restart`, unless it is an error.
//
// The value of a reply to `pool_shrink`, unless it is an error.
//
// The value of a reply to `rate_limit`, unless it is an error.
//
// The value of a reply to `report`, unless it is an error.
//
// The value of a reply to `revoke`, unless it is an error.
//
// The value of a reply to `revoke_by_stamped_headers`, unless it is an error.
//
// The value of a reply to `shutdown`, if there is one. Celery sends none.
//
// The value of a reply to `terminate`, unless it is an error.
//
// The value of a reply to `time_limit`, unless it is an error.
type ControlAddConsumerReplyClass struct {
	// Text for people.
	Ok string `json:"ok"`
}

// The arguments of `autoscale`, which sets the range of the pool's size.
type ControlAutoscaleArguments struct {
	// The largest size. Null leaves it as it is.
	Max *int64 `json:"max"`
	// The smallest size. Null leaves it as it is.
	Min *int64 `json:"min"`
}

// The arguments of `cancel_consumer`, which has a worker stop consuming a queue.
type ControlCancelConsumerArguments struct {
	// The queue's name.
	Queue string `json:"queue"`
}

// The value of a reply to `clock`: the logical clock.
type ControlClockReply struct {
	// The worker's logical clock.
	Clock int64 `json:"clock"`
}

// The arguments of `conf`, which lists a worker's settings.
type ControlConfArguments struct {
	// Whether to list settings that were left at their defaults.
	WithDefaults *bool `json:"with_defaults"`
}

// The arguments of `election`, which has the workers choose one of themselves to act.
type ControlElectionArguments struct {
	// For the topic `task`, the signature to send.
	Action map[string]interface{} `json:"action"`
	// Names this election.
	ID string `json:"id"`
	// What kind of action it is. Celery knows `task`.
	Topic string `json:"topic"`
}

// The arguments of `hello`, which exchanges revoked ids with a starting worker.
type ControlHelloArguments struct {
	// The starting worker's node name.
	FromNode string `json:"from_node"`
	// The ids that it knows.
	Revoked *RevokedUnion `json:"revoked"`
}

type ControlHelloReply struct {
	// The worker's logical clock.
	Clock int64 `json:"clock"`
	// The ids that it knows.
	Revoked *RevokedIDS `json:"revoked"`
}

// The value of a reply to `ping`: a sign of life.
type ControlPingReply struct {
	// Always this word.
	Ok OkEnum `json:"ok"`
}

// The arguments of `pool_grow`, which adds processes to the pool.
type ControlPoolGrowArguments struct {
	// How many processes. 1 if absent.
	N *int64 `json:"n,omitempty"`
}

// The arguments of `pool_restart`, which replaces the processes of the pool.
type ControlPoolRestartArguments struct {
	// Python modules to import first.
	Modules []string `json:"modules"`
	// Whether to import again those already imported.
	Reload *bool `json:"reload"`
	// Always null: a Python function cannot be sent.
	Reloader interface{} `json:"reloader"`
}

// The arguments of `pool_shrink`, which removes idle processes from the pool.
type ControlPoolShrinkArguments struct {
	// How many processes. 1 if absent.
	N *int64 `json:"n,omitempty"`
}

// The arguments of `query_task`, which describes tasks by id.
type ControlQueryTaskArguments struct {
	// The tasks.
	IDS *TaskIDS `json:"ids"`
}

// The arguments of `rate_limit`, which sets how often a task can start.
type ControlRateLimitArguments struct {
	// Such as 10/m. A bare number is per second. Zero or null lifts the limit.
	RateLimit *RateLimit `json:"rate_limit"`
	// The task name.
	TaskName string `json:"task_name"`
}

// The arguments of `registered`, which lists the task names that a worker knows.
type ControlRegisteredArguments struct {
	// Settings to show after each name.
	Taskinfoitems []string `json:"taskinfoitems"`
}

// The body of a message on celery.pidbox. Each command has a schema of its own for
// `arguments`.
type ControlRequest struct {
	// The command's arguments, by name.
	Arguments map[string]interface{} `json:"arguments"`
	// The node names addressed. If there are none, `pattern` decides.
	Destination []string `json:"destination"`
	// How to read `pattern`.
	Matcher *Matcher `json:"matcher"`
	// The command.
	Method string `json:"method"`
	// Addresses the node names that match it. It is ignored without `matcher`.
	Pattern *string `json:"pattern"`
	// Where replies go. Without it there are none.
	ReplyTo *ReplyTo `json:"reply_to"`
	// Comes back in the header `ticket` of each reply.
	Ticket *string `json:"ticket"`
}

type ReplyTo struct {
	// Normally reply.celery.pidbox.
	Exchange string `json:"exchange"`
	// The key that the controller's queue is bound with.
	RoutingKey string `json:"routing_key"`
}

// The arguments of `revoke`, which cancels tasks by id.
type ControlRevokeArguments struct {
	// What to stop a running task with.
	Signal *Signal `json:"signal"`
	// The tasks.
	TaskID *TaskIDS `json:"task_id"`
	// Whether to stop running tasks too.
	Terminate *bool `json:"terminate"`
}

// The arguments of `revoke_by_stamped_headers`, which cancels tasks by their stamps.
type ControlRevokeByStampedHeadersArguments struct {
	// Stamp names, each with one value or an array of them. Celery's command line sends an
	// array of name=value instead.
	Headers *Headers `json:"headers"`
	// What to stop a running task with.
	Signal *Signal `json:"signal"`
	// Whether to stop running tasks too.
	Terminate *bool `json:"terminate"`
}

// One such task.
type ControlScheduledReply struct {
	// When it is due.
	Eta *string `json:"eta"`
	// Always 6 in Celery. It is not the task's priority.
	Priority *int64 `json:"priority"`
	// The task.
	Request TaskDescription `json:"request"`
}

// The value of a reply to `stats`: figures about the worker.
type ControlStatsReply struct {
	// Present if it was started with a range.
	Autoscaler *Autoscaler `json:"autoscaler,omitempty"`
	// Its connection to the broker, without the password.
	Broker *map[string]interface{} `json:"broker,omitempty"`
	// Its logical clock, as a string of digits.
	Clock *string `json:"clock,omitempty"`
	// Its main process.
	PID int64 `json:"pid"`
	// Its pool.
	Pool Pool `json:"pool"`
	// How many messages it claims at most.
	PrefetchCount *int64 `json:"prefetch_count,omitempty"`
	// How many tasks it has started, by task name.
	Total map[string]int64 `json:"total"`
	// Seconds since it started.
	Uptime *float64 `json:"uptime,omitempty"`
}

// Present if it was started with a range.
type Autoscaler struct {
	// The size now.
	Current *int64 `json:"current,omitempty"`
	// The largest size.
	Max *int64 `json:"max,omitempty"`
	// The smallest size.
	Min *int64 `json:"min,omitempty"`
}

// Its pool.
type Pool struct {
	// How many tasks it was set up to run at once.
	MaxConcurrency int64 `json:"max-concurrency"`
	// The process ids.
	Processes *[]int64 `json:"processes,omitempty"`
}

// The arguments of `terminate`, which cancels tasks and stops those that are running.
type ControlTerminateArguments struct {
	// What to stop a running task with.
	Signal *Signal `json:"signal"`
	// The tasks.
	TaskID *TaskIDS `json:"task_id"`
}

// The arguments of `time_limit`, which sets a task's time limits.
type ControlTimeLimitArguments struct {
	// The hard limit in seconds, or null for none.
	Hard *float64 `json:"hard"`
	// The soft limit in seconds, or null for none.
	Soft *float64 `json:"soft"`
	// The task name.
	TaskName string `json:"task_name"`
}

// One event. A type that is not listed here needs only the common fields.
type Event struct {
	// What the winner does.
	Action map[string]interface{} `json:"action"`
	// Tasks running now.
	Active *int64 `json:"active,omitempty"`
	// The positional arguments, as text for people.
	Args *string `json:"args"`
	// The sender's logical clock. A worker always sends it.
	Clock *int64 `json:"clock,omitempty"`
	// The version of the procedure, 1.
	Cver *int64 `json:"cver,omitempty"`
	// When it is due.
	Eta *string `json:"eta"`
	// The error, as text for people.
	Exception *string `json:"exception,omitempty"`
	// Only when sent: the exchange.
	Exchange *string `json:"exchange"`
	// Whether it had expired.
	Expired *bool `json:"expired,omitempty"`
	// When it expires.
	Expires *string `json:"expires"`
	// Seconds between heartbeats.
	Freq *float64 `json:"freq,omitempty"`
	// The sender's node name.
	Hostname string `json:"hostname"`
	// The election.
	ID *string `json:"id,omitempty"`
	// The keyword arguments, as text for people.
	Kwargs *string `json:"kwargs"`
	// The machine's load over 1, 5 and 15 minutes.
	Loadavg *[]float64 `json:"loadavg,omitempty"`
	// The task name, or the header `shadow`.
	Name *string `json:"name,omitempty"`
	// The task that sent it.
	ParentID *string `json:"parent_id"`
	// The sender's main process.
	PID *int64 `json:"pid,omitempty"`
	// Tasks started since the worker began.
	Processed *int64 `json:"processed,omitempty"`
	// Only when sent: the queue.
	Queue *string `json:"queue"`
	// Whether the message returns to its queue.
	Requeue *bool `json:"requeue"`
	// The return value, as text for people.
	Result *string `json:"result"`
	// How many times it has been retried.
	Retries *int64 `json:"retries"`
	// The first task of its workflow.
	RootID *string `json:"root_id"`
	// Only when sent: the routing key.
	RoutingKey *string `json:"routing_key"`
	// How long it ran, in seconds.
	Runtime *float64 `json:"runtime"`
	// The signal that stopped it.
	Signum *Signum `json:"signum"`
	// The software.
	SwIdent *string `json:"sw_ident,omitempty"`
	// The operating system.
	SwSys *string `json:"sw_sys,omitempty"`
	// Its version.
	SwVer *string `json:"sw_ver,omitempty"`
	// Whether it was stopped as it ran.
	Terminated *bool `json:"terminated,omitempty"`
	// Unix time, in seconds.
	Timestamp float64 `json:"timestamp"`
	// What kind of action it is.
	Topic *string `json:"topic,omitempty"`
	// Where it arose, as text for people.
	Traceback *string `json:"traceback"`
	// A group, a dash and what happened.
	Type string `json:"type"`
	// The sender's time zone, in hours west of UTC. It is best left out, because Celery's
	// monitor shifts the timestamp by it.
	Utcoffset *float64 `json:"utcoffset,omitempty"`
	// The task id.
	UUID *string `json:"uuid,omitempty"`
}

// One event. A type that is not listed here needs only the common fields.
type EventBatchElement struct {
	// Only task events are batched.
	//
	// A group, a dash and what happened.
	Type string `json:"type"`
	// What the winner does.
	Action map[string]interface{} `json:"action"`
	// Tasks running now.
	Active *int64 `json:"active,omitempty"`
	// The positional arguments, as text for people.
	Args *string `json:"args"`
	// The sender's logical clock. A worker always sends it.
	Clock *int64 `json:"clock,omitempty"`
	// The version of the procedure, 1.
	Cver *int64 `json:"cver,omitempty"`
	// When it is due.
	Eta *string `json:"eta"`
	// The error, as text for people.
	Exception *string `json:"exception,omitempty"`
	// Only when sent: the exchange.
	Exchange *string `json:"exchange"`
	// Whether it had expired.
	Expired *bool `json:"expired,omitempty"`
	// When it expires.
	Expires *string `json:"expires"`
	// Seconds between heartbeats.
	Freq *float64 `json:"freq,omitempty"`
	// The sender's node name.
	Hostname string `json:"hostname"`
	// The election.
	ID *string `json:"id,omitempty"`
	// The keyword arguments, as text for people.
	Kwargs *string `json:"kwargs"`
	// The machine's load over 1, 5 and 15 minutes.
	Loadavg *[]float64 `json:"loadavg,omitempty"`
	// The task name, or the header `shadow`.
	Name *string `json:"name,omitempty"`
	// The task that sent it.
	ParentID *string `json:"parent_id"`
	// The sender's main process.
	PID *int64 `json:"pid,omitempty"`
	// Tasks started since the worker began.
	Processed *int64 `json:"processed,omitempty"`
	// Only when sent: the queue.
	Queue *string `json:"queue"`
	// Whether the message returns to its queue.
	Requeue *bool `json:"requeue"`
	// The return value, as text for people.
	Result *string `json:"result"`
	// How many times it has been retried.
	Retries *int64 `json:"retries"`
	// The first task of its workflow.
	RootID *string `json:"root_id"`
	// Only when sent: the routing key.
	RoutingKey *string `json:"routing_key"`
	// How long it ran, in seconds.
	Runtime *float64 `json:"runtime"`
	// The signal that stopped it.
	Signum *Signum `json:"signum"`
	// The software.
	SwIdent *string `json:"sw_ident,omitempty"`
	// The operating system.
	SwSys *string `json:"sw_sys,omitempty"`
	// Its version.
	SwVer *string `json:"sw_ver,omitempty"`
	// Whether it was stopped as it ran.
	Terminated *bool `json:"terminated,omitempty"`
	// Unix time, in seconds.
	Timestamp float64 `json:"timestamp"`
	// What kind of action it is.
	Topic *string `json:"topic,omitempty"`
	// Where it arose, as text for people.
	Traceback *string `json:"traceback"`
	// The sender's time zone, in hours west of UTC. It is best left out, because Celery's
	// monitor shifts the timestamp by it.
	Utcoffset *float64 `json:"utcoffset,omitempty"`
	// The task id.
	UUID *string `json:"uuid,omitempty"`
}

// The error in a FAILURE, RETRY or REVOKED result.
type StoredException struct {
	// The error's arguments, of any type; most often one string, the message. Celery always
	// writes an array, and reads a bare string as one argument.
	ExcMessage *Args `json:"exc_message"`
	// The Python module of the class, such as builtins. If it is null, absent or not loaded,
	// Celery makes up a class of that name.
	ExcModule *string `json:"exc_module"`
	// The name of the error's class, such as ValueError. A nested class has dots in it.
	ExcType string `json:"exc_type"`
}

// Says that a parking queue on RabbitMQ is in use. Part of the safety profile; Celery has
// none.
type ParkingRecord struct {
	// The priority of its messages.
	Priority int64 `json:"priority"`
	// The task queue to which its messages return.
	Queue string `json:"queue"`
	// The milliseconds for which it delays each message.
	Step int64 `json:"step"`
	// The Unix time until which it may hold messages.
	Until float64 `json:"until"`
	// The version of the format.
	Version int64 `json:"version"`
}

// What is kept beside a quarantined message. Part of the safety profile; Celery has none.
type QuarantineLabel struct {
	// On RabbitMQ, the original content header in Base64, unless it is in front of the body.
	ContentHeader *string `json:"content_header,omitempty"`
	// On RabbitMQ, how many bytes in front of the body are the original content header.
	ContentHeaderSize *string `json:"content_header_size,omitempty"`
	// Names this entry.
	ID string `json:"id"`
	// Why the message was not run, for a person to read.
	Reason string `json:"reason"`
	// The task name, or empty if it cannot be read.
	Task string `json:"task"`
	// The task id, or empty if it cannot be read.
	TaskID string `json:"task_id"`
	// When it was quarantined: ISO 8601 with a UTC offset.
	Time string `json:"time"`
	// The version of the format.
	Version Version `json:"version"`
	// The node name of the worker.
	Worker string `json:"worker"`
}

// One message on Redis: the JSON text of a list element. The envelope says nothing of what
// its body holds; task-message does.
//
// The message, as an object and not as JSON text.
type RedisEnvelope struct {
	// The serialized body, written as properties.body_encoding says.
	Body string `json:"body"`
	// The body's character encoding, or binary. Note the hyphen.
	ContentEncoding *string `json:"content-encoding"`
	// The body's serializer. Note the hyphen.
	ContentType string `json:"content-type"`
	// The message's headers.
	Headers *map[string]interface{} `json:"headers,omitempty"`
	// The message's properties. Celery also leaks here any send option that it does not know.
	Properties Properties `json:"properties"`
}

// The message's properties. Celery also leaks here any send option that it does not know.
type Properties struct {
	// base64, as Celery always sends. With utf-8, or when absent, the body is plain text.
	BodyEncoding *BodyEncoding `json:"body_encoding,omitempty"`
	// The id of the task that the message is about.
	CorrelationID *string `json:"correlation_id"`
	// Where the message was sent, and so where it goes when it is restored or retried.
	DeliveryInfo DeliveryInfo `json:"delivery_info"`
	// Kept for parity with AMQP. It has no effect on Redis.
	DeliveryMode *int64 `json:"delivery_mode,omitempty"`
	// The key of the message in `unacked` while a consumer holds it. Unique to this message:
	// two that share a tag overwrite each other.
	DeliveryTag string `json:"delivery_tag"`
	// A time to live in milliseconds, which Redis ignores.
	Expiration *string `json:"expiration,omitempty"`
	// The priority, which decides the list that the message is put on. 0 is the most urgent.
	Priority *int64 `json:"priority"`
	// The list that receives rpc results.
	ReplyTo *string `json:"reply_to"`
}

// Where the message was sent, and so where it goes when it is restored or retried.
type DeliveryInfo struct {
	// The exchange. Empty for a message sent straight to a queue.
	Exchange string `json:"exchange"`
	// True on a message that a consumer has put back on its queue.
	Redelivered *bool `json:"redelivered,omitempty"`
	// The routing key. With an empty exchange it is the queue's name.
	RoutingKey string `json:"routing_key"`
}

// One state of a task: the value of celery-task-meta-<id> on Redis, or the body of an rpc
// message. An extended result also has each stamp as a key of its own.
type TaskResult struct {
	// Extended results only. The positional arguments.
	Args []interface{} `json:"args"`
	// The tasks and groups that this task sent.
	Children [][][]ResultReference `json:"children"`
	// When the task reached a final state. Null before that.
	DateDone *string `json:"date_done"`
	// The id of the group that the task belongs to.
	GroupID *string `json:"group_id"`
	// Extended results only. The keyword arguments.
	Kwargs map[string]interface{} `json:"kwargs"`
	// Extended results only. The name of the task.
	Name *string `json:"name"`
	// The id of the task that sent this one.
	ParentID *string `json:"parent_id"`
	// Extended results only. The message's routing key, which is not always the name of a queue.
	Queue *string `json:"queue"`
	// Any value: what the task returned, an exception, or the details of an unfinished state.
	// Null, not absent, when there is nothing.
	Result *Result `json:"result"`
	// Extended results only. How many times the task had been retried.
	Retries *int64 `json:"retries"`
	// Extended results only. The names of the task's stamps.
	StampedHeaders []string `json:"stamped_headers"`
	// SUCCESS, FAILURE and REVOKED are final. STARTED, RETRY and states that the application
	// makes up are not.
	Status string `json:"status"`
	// The id of the task. A waiting client matches results to tasks by it.
	TaskID string `json:"task_id"`
	// Where the error arose, as text for people. It can be null even on FAILURE.
	Traceback *string `json:"traceback"`
	// Extended results only. The node name of the worker.
	Worker *string `json:"worker"`
}

// The record of a revoke on the broker. Part of the safety profile; Celery has none.
type Revocation struct {
	// True if the ids are from another worker's hello. They are then in that worker's order.
	FromPeer *bool `json:"from_peer,omitempty"`
	// The revoked task ids.
	IDS []string `json:"ids"`
	// For each stamp, the values that are revoked.
	Stamps map[string][]interface{} `json:"stamps"`
	// The version of the format.
	Version int64 `json:"version"`
}

// The value of celery-taskset-meta-GROUP in the result backend.
type SavedGroup struct {
	// The group and its members.
	Result [][]EntryUnion `json:"result"`
}

// A call that has not been sent yet: a callback, an errback, a step of a chain or the body
// of a chord.
type Signature struct {
	// The positional arguments. The previous task's result goes in front of them, unless
	// `immutable` is true.
	Args []interface{} `json:"args"`
	// True if the call takes no result from the previous task. Null or absent means false.
	Immutable *bool `json:"immutable"`
	// The keyword arguments. A nested workflow keeps its members here.
	Kwargs map[string]interface{} `json:"kwargs"`
	// How to send the call. Any option of Celery's apply_async can appear.
	Options Options `json:"options"`
	// The kind of workflow. Null or absent for a single task.
	SubtaskType *SubtaskType `json:"subtask_type"`
	// The name of the task. A nested workflow has a built-in name, such as celery.group.
	Task string `json:"task"`
}

// The decoded body of a protocol 1 task message, which holds the options as well as the
// arguments.
type TaskBodyV1 struct {
	// The positional arguments. Absent means none. Never null.
	Args *[]interface{} `json:"args,omitempty"`
	// Tasks to send when this one succeeds.
	Callbacks []Signature `json:"callbacks"`
	// The chord's body, sent when every member of the task's group has finished.
	Chord *Signature `json:"chord"`
	// Tasks to send when this one fails.
	Errbacks []Signature `json:"errbacks"`
	// The task does not start before this time. Null or absent means at once.
	Eta *string `json:"eta"`
	// The task does not start after this time. Null or absent means that it never expires.
	Expires *string `json:"expires"`
	// The id of the group that the task belongs to. Celery writes the same value in `taskset`.
	Group *string `json:"group"`
	// The task's position in its group, counted from 0.
	GroupIndex *int64 `json:"group_index"`
	// The task id, which also names its result. Usually a UUID, but any text serves. A retry
	// keeps it.
	ID string `json:"id"`
	// The keyword arguments, by name. Absent means none. Never null or an array.
	Kwargs *map[string]interface{} `json:"kwargs,omitempty"`
	// How many times the task has been retried. Absent means 0. Never null: a Celery worker
	// could not retry the task.
	Retries *int64 `json:"retries,omitempty"`
	// The name under which workers have registered the task.
	Task string `json:"task"`
	// The id of the group that the task belongs to. When present it overrides `group`.
	Taskset *string `json:"taskset"`
	// The time limits of this run. Null or absent leaves the worker's own limits in force.
	Timelimit []*float64 `json:"timelimit"`
	// Whether the producer keeps its times in UTC. Absent means true.
	UTC *bool `json:"utc"`
}

// The keyword arguments, by name. Empty when there are none, never null or an array.
type TaskBodyV2Class struct {
	// Tasks to send when this one succeeds.
	Callbacks []Signature `json:"callbacks"`
	// The remaining steps of a chain, in reverse: the last element runs next.
	Chain []Signature `json:"chain"`
	// The chord's body, sent when every member of the task's group has finished.
	Chord *Signature `json:"chord"`
	// Tasks to send when this one fails.
	Errbacks []Signature `json:"errbacks"`
}

// The headers of a protocol 2 task message. Other keys are the application's own headers,
// or were added by the broker.
type TaskHeadersV2 struct {
	// The positional arguments as text for people. It may be cut short or masked, so it cannot
	// be parsed.
	Argsrepr *string `json:"argsrepr"`
	// How the body is compressed. Absent means that it is not.
	Compression *Compression `json:"compression,omitempty"`
	// The task does not start before this time. Null or absent means at once.
	Eta *string `json:"eta"`
	// The task does not start after this time. Null or absent means that it never expires.
	Expires *string `json:"expires"`
	// The id of the group that the task belongs to.
	Group *string `json:"group"`
	// The task's position in its group, counted from 0.
	GroupIndex *int64 `json:"group_index"`
	// The task id, which also names its result. Usually a UUID, but any text serves. A retry
	// keeps it.
	ID string `json:"id"`
	// True asks the worker to store no result, false to store one. Null or absent leaves it to
	// the task's own setting.
	IgnoreResult *bool `json:"ignore_result"`
	// The keyword arguments as text for people. It may be cut short or masked, so it cannot be
	// parsed.
	Kwargsrepr *string `json:"kwargsrepr"`
	// The producer's language, such as "py". Workers do not act on it.
	Lang *string `json:"lang"`
	// The name of the sending process. Celery writes gen<pid>@<host>.
	Origin *string `json:"origin"`
	// The id of the task that sent this one. On a retry it is the task's own id.
	ParentID *string `json:"parent_id"`
	// True on a message that a Redis consumer has put back on its queue.
	Redelivered *bool `json:"redelivered,omitempty"`
	// How many times a task with this id has replaced itself with another. Absent means 0.
	ReplacedTaskNesting *int64 `json:"replaced_task_nesting,omitempty"`
	// How many times the task has been retried. Absent means 0. Never null: a Celery worker
	// could not retry the task.
	Retries *int64 `json:"retries,omitempty"`
	// The id of the first task of the workflow. A task sent from outside any task is its own
	// root.
	RootID *string `json:"root_id"`
	// A name to show in logs and events in place of `task`. It does not change which task runs.
	Shadow *string `json:"shadow"`
	// The names of the task's stamps.
	StampedHeaders []string `json:"stamped_headers"`
	// The value of each stamp, by name.
	Stamps map[string]interface{} `json:"stamps"`
	// The name under which workers have registered the task.
	Task string `json:"task"`
	// The time limits of this run. Null or absent leaves the worker's own limits in force.
	Timelimit []*float64 `json:"timelimit"`
}

// A task message as it is on either broker, with the body decompressed and parsed. It is
// protocol 2 if it has the header `task`, and protocol 1 if not.
type TaskMessage struct {
	// The parsed body: an array in protocol 2, an object in protocol 1. Typed values stay in
	// their tagged form.
	Body *Body `json:"body"`
	// The message's headers. In protocol 1 they may be empty or absent.
	Headers *map[string]interface{} `json:"headers,omitempty"`
	// The message's properties.
	Properties TaskProperties `json:"properties"`
}

// The message's properties.
//
// The properties of a task message, under their AMQP names. On Redis, content_type and
// content_encoding are the envelope's content-type and content-encoding, and the rest are
// its properties.
type TaskProperties struct {
	// utf-8 for a text serializer and binary for a binary one. It never names a compression or
	// base64.
	ContentEncoding *string `json:"content_encoding"`
	// The body's serializer, such as application/json or application/x-msgpack. It is compared
	// as plain text, so it has no parameter such as charset.
	ContentType string `json:"content_type"`
	// The task id. A worker copies it to each rpc result.
	CorrelationID *string `json:"correlation_id"`
	// 2 asks RabbitMQ to keep the message on disk, 1 does not. It has no effect on Redis.
	DeliveryMode *int64 `json:"delivery_mode,omitempty"`
	// The message's time to live, in whole milliseconds, as text. RabbitMQ drops the message
	// after it; Redis ignores it.
	Expiration *string `json:"expiration,omitempty"`
	// The priority. Higher is more urgent on RabbitMQ, lower on Redis.
	Priority *int64 `json:"priority"`
	// The queue for rpc results. Empty, null or absent means that none are sent.
	ReplyTo *string `json:"reply_to"`
}

// A value that JSON has no type for. Celery reads every object with exactly these two keys
// as one, wherever it stands in a JSON body or result. Types that an application registers
// for itself are not covered.
type TypedValue struct {
	// The type. A Celery worker discards a message that holds one it does not know.
	Type Type `json:"__type__"`
	// The value: an object for uuid, and text for every other type.
	Value *Kwargs `json:"__value__"`
}

// The kind of workflow.
type ControlReply string

const (
	ControlReplyChain ControlReply = "chain"
	ControlReplyGroup ControlReply = "group"
	ControlReplyChord ControlReply = "chord"
)

type invalidControlReply string

func (x invalidControlReply) Error() string { return "invalid ControlReply: " + string(x) }

func (x *ControlReply) UnmarshalJSON(data []byte) error {
	var value string
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	switch ControlReply(value) {
	case ControlReplyChain, ControlReplyGroup, ControlReplyChord:
		*x = ControlReply(value)
		return nil
	}
	return invalidControlReply(value)
}

type OkEnum string

const (
	Pong OkEnum = "pong"
)

type invalidOkEnum string

func (x invalidOkEnum) Error() string { return "invalid OkEnum: " + string(x) }

func (x *OkEnum) UnmarshalJSON(data []byte) error {
	var value string
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	switch OkEnum(value) {
	case Pong:
		*x = OkEnum(value)
		return nil
	}
	return invalidOkEnum(value)
}

// Where the task is.
type ControlQueryTaskReplyEnum string

const (
	Active    ControlQueryTaskReplyEnum = "active"
	Reserved  ControlQueryTaskReplyEnum = "reserved"
	Scheduled ControlQueryTaskReplyEnum = "scheduled"
	Ready     ControlQueryTaskReplyEnum = "ready"
)

type Matcher string

const (
	Glob Matcher = "glob"
	PCRE Matcher = "pcre"
)

type invalidMatcher string

func (x invalidMatcher) Error() string { return "invalid Matcher: " + string(x) }

func (x *Matcher) UnmarshalJSON(data []byte) error {
	var value string
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	switch Matcher(value) {
	case Glob, PCRE:
		*x = Matcher(value)
		return nil
	}
	return invalidMatcher(value)
}

type Version string

const (
	The1 Version = "1"
)

type invalidVersion string

func (x invalidVersion) Error() string { return "invalid Version: " + string(x) }

func (x *Version) UnmarshalJSON(data []byte) error {
	var value string
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	switch Version(value) {
	case The1:
		*x = Version(value)
		return nil
	}
	return invalidVersion(value)
}

// base64, as Celery always sends. With utf-8, or when absent, the body is plain text.
type BodyEncoding string

const (
	BodyEncodingBase64 BodyEncoding = "base64"
	UTF8               BodyEncoding = "utf-8"
)

type invalidBodyEncoding string

func (x invalidBodyEncoding) Error() string { return "invalid BodyEncoding: " + string(x) }

func (x *BodyEncoding) UnmarshalJSON(data []byte) error {
	var value string
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	switch BodyEncoding(value) {
	case BodyEncodingBase64, UTF8:
		*x = BodyEncoding(value)
		return nil
	}
	return invalidBodyEncoding(value)
}

type SubtaskType string

const (
	SubtaskTypeChain SubtaskType = "chain"
	SubtaskTypeGroup SubtaskType = "group"
	SubtaskTypeChord SubtaskType = "chord"
	Chunks           SubtaskType = "chunks"
	Xmap             SubtaskType = "xmap"
	Xstarmap         SubtaskType = "xstarmap"
)

type invalidSubtaskType string

func (x invalidSubtaskType) Error() string { return "invalid SubtaskType: " + string(x) }

func (x *SubtaskType) UnmarshalJSON(data []byte) error {
	var value string
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	switch SubtaskType(value) {
	case SubtaskTypeChain, SubtaskTypeGroup, SubtaskTypeChord, Chunks, Xmap, Xstarmap:
		*x = SubtaskType(value)
		return nil
	}
	return invalidSubtaskType(value)
}

// How the body is compressed. Absent means that it is not.
//
// A compression format. Despite its name, application/x-gzip is a zlib stream (RFC 1950).
type Compression string

const (
	ApplicationXGzip   Compression = "application/x-gzip"
	ApplicationXBz2    Compression = "application/x-bz2"
	ApplicationXLzma   Compression = "application/x-lzma"
	ApplicationXBrotli Compression = "application/x-brotli"
	ApplicationZstd    Compression = "application/zstd"
)

type invalidCompression string

func (x invalidCompression) Error() string { return "invalid Compression: " + string(x) }

func (x *Compression) UnmarshalJSON(data []byte) error {
	var value string
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	switch Compression(value) {
	case ApplicationXGzip, ApplicationXBz2, ApplicationXLzma, ApplicationXBrotli, ApplicationZstd:
		*x = Compression(value)
		return nil
	}
	return invalidCompression(value)
}

// The type. A Celery worker discards a message that holds one it does not know.
type Type string

const (
	Datetime   Type = "datetime"
	Date       Type = "date"
	Time       Type = "time"
	Decimal    Type = "decimal"
	UUID       Type = "uuid"
	Bytes      Type = "bytes"
	TypeBase64 Type = "base64"
)

type invalidType string

func (x invalidType) Error() string { return "invalid Type: " + string(x) }

func (x *Type) UnmarshalJSON(data []byte) error {
	var value string
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	switch Type(value) {
	case Datetime, Date, Time, Decimal, UUID, Bytes, TypeBase64:
		*x = Type(value)
		return nil
	}
	return invalidType(value)
}

// The earliest start: a time, as a string or as a typed value.
type Eta struct {
	AnythingMap map[string]interface{}
	String      *string
}

func (x *Eta) UnmarshalJSON(data []byte) error {
	x.AnythingMap = nil
	object, err := unmarshalUnion(data, nil, nil, nil, &x.String, false, nil, false, nil, true, &x.AnythingMap, false, nil, true)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *Eta) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, x.String, false, nil, false, nil, x.AnythingMap != nil, x.AnythingMap, false, nil, true)
}

// The latest start: a time, as a string or as a typed value, or seconds counted from when
// the call is sent.
type Expires struct {
	AnythingMap map[string]interface{}
	Double      *float64
	String      *string
}

func (x *Expires) UnmarshalJSON(data []byte) error {
	x.AnythingMap = nil
	object, err := unmarshalUnion(data, nil, &x.Double, nil, &x.String, false, nil, false, nil, true, &x.AnythingMap, false, nil, true)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *Expires) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, x.Double, nil, x.String, false, nil, false, nil, x.AnythingMap != nil, x.AnythingMap, false, nil, true)
}

type Args struct {
	AnythingArray []interface{}
	String        *string
}

func (x *Args) UnmarshalJSON(data []byte) error {
	x.AnythingArray = nil
	object, err := unmarshalUnion(data, nil, nil, nil, &x.String, true, &x.AnythingArray, false, nil, false, nil, false, nil, false)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *Args) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, x.String, x.AnythingArray != nil, x.AnythingArray, false, nil, false, nil, false, nil, false)
}

// The keyword arguments, or text for people.
//
// The value: an object for uuid, and text for every other type.
type Kwargs struct {
	AnythingMap map[string]interface{}
	String      *string
}

func (x *Kwargs) UnmarshalJSON(data []byte) error {
	x.AnythingMap = nil
	object, err := unmarshalUnion(data, nil, nil, nil, &x.String, false, nil, false, nil, true, &x.AnythingMap, false, nil, false)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *Kwargs) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, x.String, false, nil, false, nil, x.AnythingMap != nil, x.AnythingMap, false, nil, false)
}

// The ids that it knows.
type RevokedUnion struct {
	AnythingMap map[string]interface{}
	StringArray []string
}

func (x *RevokedUnion) UnmarshalJSON(data []byte) error {
	x.StringArray = nil
	x.AnythingMap = nil
	object, err := unmarshalUnion(data, nil, nil, nil, nil, true, &x.StringArray, false, nil, true, &x.AnythingMap, false, nil, true)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *RevokedUnion) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, nil, x.StringArray != nil, x.StringArray, false, nil, x.AnythingMap != nil, x.AnythingMap, false, nil, true)
}

// Task ids, oldest first. Up to Celery 5.6, the keys of an object.
//
// The ids that it knows.
type RevokedIDS struct {
	AnythingMap map[string]interface{}
	StringArray []string
}

func (x *RevokedIDS) UnmarshalJSON(data []byte) error {
	x.StringArray = nil
	x.AnythingMap = nil
	object, err := unmarshalUnion(data, nil, nil, nil, nil, true, &x.StringArray, false, nil, true, &x.AnythingMap, false, nil, false)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *RevokedIDS) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, nil, x.StringArray != nil, x.StringArray, false, nil, x.AnythingMap != nil, x.AnythingMap, false, nil, false)
}

// The tasks.
//
// One task id, or several.
type TaskIDS struct {
	String      *string
	StringArray []string
}

func (x *TaskIDS) UnmarshalJSON(data []byte) error {
	x.StringArray = nil
	object, err := unmarshalUnion(data, nil, nil, nil, &x.String, true, &x.StringArray, false, nil, false, nil, false, nil, false)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *TaskIDS) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, x.String, x.StringArray != nil, x.StringArray, false, nil, false, nil, false, nil, false)
}

type ControlQueryTaskReplyElement struct {
	Enum            *ControlQueryTaskReplyEnum
	TaskDescription *TaskDescription
}

func (x *ControlQueryTaskReplyElement) UnmarshalJSON(data []byte) error {
	x.TaskDescription = nil
	x.Enum = nil
	var c TaskDescription
	object, err := unmarshalUnion(data, nil, nil, nil, nil, false, nil, true, &c, false, nil, true, &x.Enum, false)
	if err != nil {
		return err
	}
	if object {
		x.TaskDescription = &c
	}
	return nil
}

func (x *ControlQueryTaskReplyElement) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, nil, false, nil, x.TaskDescription != nil, x.TaskDescription, false, nil, x.Enum != nil, x.Enum, false)
}

// Such as 10/m. A bare number is per second. Zero or null lifts the limit.
type RateLimit struct {
	Double *float64
	String *string
}

func (x *RateLimit) UnmarshalJSON(data []byte) error {
	object, err := unmarshalUnion(data, nil, &x.Double, nil, &x.String, false, nil, false, nil, false, nil, false, nil, true)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *RateLimit) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, x.Double, nil, x.String, false, nil, false, nil, false, nil, false, nil, true)
}

// What to stop a running task with.
//
// A name such as SIGKILL or KILL, or a number. Null means SIGTERM.
type Signal struct {
	Integer *int64
	String  *string
}

func (x *Signal) UnmarshalJSON(data []byte) error {
	object, err := unmarshalUnion(data, &x.Integer, nil, nil, &x.String, false, nil, false, nil, false, nil, false, nil, true)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *Signal) MarshalJSON() ([]byte, error) {
	return marshalUnion(x.Integer, nil, nil, x.String, false, nil, false, nil, false, nil, false, nil, true)
}

// Stamp names, each with one value or an array of them. Celery's command line sends an
// array of name=value instead.
type Headers struct {
	AnythingMap map[string]interface{}
	StringArray []string
}

func (x *Headers) UnmarshalJSON(data []byte) error {
	x.StringArray = nil
	x.AnythingMap = nil
	object, err := unmarshalUnion(data, nil, nil, nil, nil, true, &x.StringArray, false, nil, true, &x.AnythingMap, false, nil, false)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *Headers) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, nil, x.StringArray != nil, x.StringArray, false, nil, x.AnythingMap != nil, x.AnythingMap, false, nil, false)
}

// The signal that stopped it.
type Signum struct {
	Integer *int64
	String  *string
}

func (x *Signum) UnmarshalJSON(data []byte) error {
	object, err := unmarshalUnion(data, &x.Integer, nil, nil, &x.String, false, nil, false, nil, false, nil, false, nil, true)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *Signum) MarshalJSON() ([]byte, error) {
	return marshalUnion(x.Integer, nil, nil, x.String, false, nil, false, nil, false, nil, false, nil, true)
}

type RedisUnackedEntry struct {
	RedisEnvelope *RedisEnvelope
	String        *string
}

func (x *RedisUnackedEntry) UnmarshalJSON(data []byte) error {
	x.RedisEnvelope = nil
	var c RedisEnvelope
	object, err := unmarshalUnion(data, nil, nil, nil, &x.String, false, nil, true, &c, false, nil, false, nil, false)
	if err != nil {
		return err
	}
	if object {
		x.RedisEnvelope = &c
	}
	return nil
}

func (x *RedisUnackedEntry) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, x.String, false, nil, x.RedisEnvelope != nil, x.RedisEnvelope, false, nil, false, nil, false)
}

type ResultReference struct {
	String     *string
	UnionArray [][]ResultReference
}

func (x *ResultReference) UnmarshalJSON(data []byte) error {
	x.UnionArray = nil
	object, err := unmarshalUnion(data, nil, nil, nil, &x.String, true, &x.UnionArray, false, nil, false, nil, false, nil, true)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *ResultReference) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, x.String, x.UnionArray != nil, x.UnionArray, false, nil, false, nil, false, nil, true)
}

// Any value: what the task returned, an exception, or the details of an unfinished state.
// Null, not absent, when there is nothing.
type Result struct {
	AnythingArray []interface{}
	AnythingMap   map[string]interface{}
	Bool          *bool
	Double        *float64
	String        *string
}

func (x *Result) UnmarshalJSON(data []byte) error {
	x.AnythingArray = nil
	x.AnythingMap = nil
	object, err := unmarshalUnion(data, nil, &x.Double, &x.Bool, &x.String, true, &x.AnythingArray, false, nil, true, &x.AnythingMap, false, nil, true)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *Result) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, x.Double, x.Bool, x.String, x.AnythingArray != nil, x.AnythingArray, false, nil, x.AnythingMap != nil, x.AnythingMap, false, nil, true)
}

type EntryUnion struct {
	String     *string
	UnionArray [][]EntryUnion
}

func (x *EntryUnion) UnmarshalJSON(data []byte) error {
	x.UnionArray = nil
	object, err := unmarshalUnion(data, nil, nil, nil, &x.String, true, &x.UnionArray, false, nil, false, nil, false, nil, true)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *EntryUnion) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, x.String, x.UnionArray != nil, x.UnionArray, false, nil, false, nil, false, nil, true)
}

type TaskBodyV2Element struct {
	AnythingArray   []interface{}
	TaskBodyV2Class *TaskBodyV2Class
}

func (x *TaskBodyV2Element) UnmarshalJSON(data []byte) error {
	x.AnythingArray = nil
	x.TaskBodyV2Class = nil
	var c TaskBodyV2Class
	object, err := unmarshalUnion(data, nil, nil, nil, nil, true, &x.AnythingArray, true, &c, false, nil, false, nil, true)
	if err != nil {
		return err
	}
	if object {
		x.TaskBodyV2Class = &c
	}
	return nil
}

func (x *TaskBodyV2Element) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, nil, x.AnythingArray != nil, x.AnythingArray, x.TaskBodyV2Class != nil, x.TaskBodyV2Class, false, nil, false, nil, true)
}

// The parsed body: an array in protocol 2, an object in protocol 1. Typed values stay in
// their tagged form.
type Body struct {
	AnythingArray []interface{}
	AnythingMap   map[string]interface{}
}

func (x *Body) UnmarshalJSON(data []byte) error {
	x.AnythingArray = nil
	x.AnythingMap = nil
	object, err := unmarshalUnion(data, nil, nil, nil, nil, true, &x.AnythingArray, false, nil, true, &x.AnythingMap, false, nil, false)
	if err != nil {
		return err
	}
	if object {
	}
	return nil
}

func (x *Body) MarshalJSON() ([]byte, error) {
	return marshalUnion(nil, nil, nil, nil, x.AnythingArray != nil, x.AnythingArray, false, nil, x.AnythingMap != nil, x.AnythingMap, false, nil, false)
}

func unmarshalUnion(data []byte, pi **int64, pf **float64, pb **bool, ps **string, haveArray bool, pa interface{}, haveObject bool, pc interface{}, haveMap bool, pm interface{}, haveEnum bool, pe interface{}, nullable bool) (bool, error) {
	if pi != nil {
		*pi = nil
	}
	if pf != nil {
		*pf = nil
	}
	if pb != nil {
		*pb = nil
	}
	if ps != nil {
		*ps = nil
	}

	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	tok, err := dec.Token()
	if err != nil {
		return false, err
	}

	switch v := tok.(type) {
	case json.Number:
		if pi != nil {
			i, err := v.Int64()
			if err == nil {
				*pi = &i
				return false, nil
			}
		}
		if pf != nil {
			f, err := v.Float64()
			if err == nil {
				*pf = &f
				return false, nil
			}
			return false, errors.New("Unparsable number")
		}
		return false, errors.New("Union does not contain number")
	case float64:
		return false, errors.New("Decoder should not return float64")
	case bool:
		if pb != nil {
			*pb = &v
			return false, nil
		}
		return false, errors.New("Union does not contain bool")
	case string:
		if haveEnum {
			return false, json.Unmarshal(data, pe)
		}
		if ps != nil {
			*ps = &v
			return false, nil
		}
		return false, errors.New("Union does not contain string")
	case nil:
		if nullable {
			return false, nil
		}
		return false, errors.New("Union does not contain null")
	case json.Delim:
		if v == '{' {
			if haveObject {
				return true, json.Unmarshal(data, pc)
			}
			if haveMap {
				return false, json.Unmarshal(data, pm)
			}
			return false, errors.New("Union does not contain object")
		}
		if v == '[' {
			if haveArray {
				return false, json.Unmarshal(data, pa)
			}
			return false, errors.New("Union does not contain array")
		}
		return false, errors.New("Cannot handle delimiter")
	}
	return false, errors.New("Cannot unmarshal union")
}

func marshalUnion(pi *int64, pf *float64, pb *bool, ps *string, haveArray bool, pa interface{}, haveObject bool, pc interface{}, haveMap bool, pm interface{}, haveEnum bool, pe interface{}, nullable bool) ([]byte, error) {
	if pi != nil {
		return json.Marshal(*pi)
	}
	if pf != nil {
		return json.Marshal(*pf)
	}
	if pb != nil {
		return json.Marshal(*pb)
	}
	if ps != nil {
		return json.Marshal(*ps)
	}
	if haveArray {
		return json.Marshal(pa)
	}
	if haveObject {
		return json.Marshal(pc)
	}
	if haveMap {
		return json.Marshal(pm)
	}
	if haveEnum {
		return json.Marshal(pe)
	}
	if nullable {
		return json.Marshal(nil)
	}
	return nil, errors.New("Union must not be null")
}
