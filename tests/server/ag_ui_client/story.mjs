// node story.mjs URL TOKEN THREAD: use the agent as a front end would, and print what the client holds.

import { HttpAgent } from "@ag-ui/client";

const [url, token, threadId] = process.argv.slice(2);
const connect = () => new HttpAgent({ url, threadId, headers: { authorization: `Bearer ${token}` } });
const failOnError = { onRunErrorEvent: ({ event }) => console.error(event.message) };
const agent = connect();
const run = (parameters) => agent.runAgent(parameters, failOnError);

agent.addMessage({ id: "first", role: "user", content: "Hello" });
await run({ runId: "greet" });
await run({ runId: "greet" });
agent.addMessage({ id: "second", role: "user", content: "Refund order 42" });
await run({ runId: "ask" });

const [interrupt] = agent.pendingInterrupts;
const call = agent.messages.flatMap((message) => message.toolCalls ?? []).find(({ id }) => id === interrupt.toolCallId);
const proposed = JSON.parse(call.function.arguments);
const payload = { approved: true, editedArgs: { ...proposed, cents: 300 } };
const approval = { runId: "approve", resume: [{ interruptId: interrupt.id, status: "resolved", payload }] };
await run(approval);
const messages = structuredClone(agent.messages);
await run(approval);

// A client whose first response was lost sends its first request again.
const forgetful = connect();
forgetful.addMessage({ id: "second", role: "user", content: "Refund order 42" });
await forgetful.runAgent({ runId: "ask" }, failOnError);

const fresh = connect();
await fresh.runAgent({}, failOnError);
console.log(JSON.stringify({ proposed, messages, afterRetry: agent.messages, inNewClient: fresh.messages }));
