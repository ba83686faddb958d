// Reads HTTP bodies as useChat does, through the SDK's own transport, schema and message builder.
// Input: {headers, bodies}. Output: for each body, the last message and the errors that the SDK reported.
import { readFileSync } from "node:fs";
import { DefaultChatTransport, readUIMessageStream } from "ai";

const { headers, bodies } = JSON.parse(readFileSync(0, "utf8"));
const results = [];
for (const body of bodies) {
  const transport = new DefaultChatTransport({ fetch: async () => new Response(body, { headers }) });
  const stream = await transport.reconnectToStream({ chatId: "run" });
  const result = { message: null, errors: [] };
  const onError = (error) => result.errors.push(error.message);
  for await (const message of readUIMessageStream({ stream, onError })) result.message = message;
  results.push(result);
}
console.log(JSON.stringify(results));
