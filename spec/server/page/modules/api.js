// Talks to the server. Every failure becomes a Problem, whose message has the cause and the cure.
import { setting } from "./settings.js";

export class Problem extends Error {
  // `kind` is "key", "temperature", "context", "loading" or "other".
  constructor(message, kind = "other") {
    super(message);
    this.kind = kind;
  }
}

const unreachable = (what) =>
  new Problem(
    `${what} Check that "spec serve" is still running at ${location.host}, and start it again if not.`,
  );

function problemOf(error, status = error.code) {
  if (status === 401) {
    const cause = setting("key") ? "The API key is wrong." : "This server needs an API key.";
    return new Problem(`${cause} Enter the one that it was given with --api-key.`, "key");
  }
  if (error.n_ctx) {
    const sizes = `${error.n_prompt_tokens.toLocaleString()} tokens, and the context holds ${error.n_ctx.toLocaleString()}`;
    return new Problem(`The context is full: this takes ${sizes}.`, "context");
  }
  if (error.message === "Loading model")
    return new Problem("The model is still loading. Wait a moment.", "loading");
  return new Problem(
    `The server says: ${error.message ?? `error ${status}, perhaps from a proxy; see its log`}.`,
  );
}

async function call(path, options = {}) {
  const key = setting("key");
  if (/[^ -~]/.test(key))
    throw new Problem("The API key is wrong: it has a character that no key can have. Type it again.", "key");
  let response;
  try {
    response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  } catch (error) {
    throw options.signal?.aborted ? error : unreachable("The server does not answer.");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw problemOf(body.error ?? {}, response.status);
}

export const properties = async () => (await call("props")).json();

// Yields a chat completion's chunks.
export async function* completion(fields, signal) {
  const extras = {
    stream: true,
    stream_options: { include_usage: true },
    return_sources: true,
    return_progress: true,
  };
  const body = JSON.stringify({ ...fields, ...extras, timings_per_token: true });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    signal.throwIfAborted();
    if (done) throw unreachable("The server went away in the middle of the reply.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw problemOf(chunk.error);
      yield chunk;
    }
  }
}
