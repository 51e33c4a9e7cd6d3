// One turn through OpenClaw's own client library: node client.mjs FOLDER URL TOKEN
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [folder, url, token] = process.argv.slice(2);
const entry = createRequire(`${folder}/`).resolve("@openclaw/gateway-client");
const { GatewayClient } = await import(pathToFileURL(entry));
const [hello, final] = [Promise.withResolvers(), Promise.withResolvers()];
const client = new GatewayClient({
  url,
  token,
  scopes: ["operator.read", "operator.write"],
  onHelloOk: hello.resolve,
  onConnectError: hello.reject,
  onGap: final.reject,
  onEvent: ({ event, payload }) => event === "chat" && payload.state === "final" && final.resolve(payload),
});
client.start();
await hello.promise;
await client.request("chat.send", { sessionKey: "node", message: "hi", idempotencyKey: "1" });
const streamed = (await final.promise).message.content[0].text;
const run = await client.request("agent", { message: "again", idempotencyKey: "2" }, { expectFinal: true });
const { sessions } = await client.request("sessions.list", {});
console.log(JSON.stringify([streamed, run.result.payloads[0].text, sessions.length]));
client.stop();
