// The model's text only ever becomes text nodes.
const element = (id) => document.getElementById(id);
const SVG = "http://www.w3.org/2000/svg";
const [WIDTH, HEIGHT, MARGIN] = [288, 84, 5];
const ROUNDS_SHOWN = 200;
const ROUNDS_AVERAGED = 8;
const PAUSE_MS = 15;

let history = [];
let drafters = [];
let running = null;

class Plot {
  constructor(id, format, leastTop) {
    Object.assign(this, { format, leastTop, values: [], output: element(id).querySelector("output") });
    const [svg, line, scale] = ["svg", "polyline", "text"].map((name) => document.createElementNS(SVG, name));
    svg.setAttribute("viewBox", `0 0 ${WIDTH} ${HEIGHT}`);
    scale.setAttribute("x", MARGIN);
    scale.setAttribute("y", 13);
    svg.append(line, scale);
    element(id).append(svg);
    Object.assign(this, { line, scale });
  }

  add(value) {
    this.values = [...this.values.slice(1 - ROUNDS_SHOWN), value];
  }

  draw() {
    if (!this.values.length) return;
    const top = Math.max(this.leastTop, ...this.values);
    const step = (WIDTH - 2 * MARGIN) / Math.max(this.values.length - 1, 20);
    const height = (each) => HEIGHT - MARGIN - (each / top) * (HEIGHT - MARGIN - 18);
    this.line.setAttribute("points", this.values.map((each, i) => `${MARGIN + i * step},${height(each)}`).join(" "));
    this.scale.textContent = `0 to ${this.format(top)}, by round`;
    this.output.textContent = this.format(this.values.at(-1));
  }
}

const plots = {
  speed: new Plot("speed", (value) => value.toFixed(1), 1),
  depth: new Plot("depth", (value) => value.toFixed(0), 4),
  acceptance: new Plot("acceptance", (value) => `${(100 * value).toFixed(0)}%`, 1),
};

// Timings are running totals, so recent rates are differences.
function plotRound(recent, timings) {
  if (recent.at(-1)?.rounds === timings.rounds) return;
  recent.push(timings);
  if (recent.length > ROUNDS_AVERAGED + 1) recent.shift();
  if (recent.length < 2) return;
  const gain = (name) => timings[name] - recent[0][name];
  plots.speed.add((1000 * gain("predicted_n")) / gain("predicted_ms"));
  plots.depth.add(timings.draft_depth);
  plots.acceptance.add(gain("draft_n") && gain("draft_n_accepted") / gain("draft_n"));
}

function make(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const colourOf = (source) => (source ? `source-${Math.max(drafters.indexOf(source), 0) % 3}` : "");

function showError(error) {
  Object.assign(element("error"), { textContent: error?.message ?? "", hidden: !error });
}

async function call(path, options = {}) {
  const key = element("key").value;
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.ok) return response;
  if (response.status === 401) {
    element("key-row").hidden = false;
    throw new Error("This server needs its API key. Enter it in the settings.");
  }
  throw Object.assign(new Error((await response.json()).error.message), { status: response.status });
}

async function loadProperties() {
  const properties = await (await call("props")).json();
  drafters = properties.speculative.types;
  element("model").textContent = properties.model_alias;
  element("controller").textContent = properties.speculative.controller;
  element("legend").replaceChildren(...[null, ...drafters].map((name) => make("span", colourOf(name), name ?? "target")));
}

function connect() {
  loadProperties().then(showError, (error) => {
    showError(error);
    if (error.status === 503) setTimeout(connect, 1000);
  });
}

// Yields all the chunks that have arrived, so that a fast reply costs one layout for many tokens.
async function* batchesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data: {")).map((line) => JSON.parse(line.slice(6)));
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}

function showChunk(chunk, reply, view) {
  if (chunk.error) throw new Error(chunk.error.message);
  for (const kind of ["reasoning_content", "content"]) {
    const text = chunk.choices[0].delta[kind];
    if (!text) continue;
    reply[kind] += text;
    const span = make("span", `${kind} ${colourOf(chunk.source)}`, text);
    span.title = chunk.source ?? "target";
    view.append(span);
  }
}

async function streamReply(messages, reply, view) {
  const body = { messages, stream: true, return_sources: true, timings_per_token: true };
  if (element("temperature").value !== "") body.temperature = element("temperature").valueAsNumber;
  if (!element("speculate").checked) body["speculative.n_max"] = 0;
  const request = { method: "POST", body: JSON.stringify(body), signal: running.signal };
  const [recent, log] = [[], element("messages")];
  for await (const chunks of batchesOf(await call("v1/chat/completions", request))) {
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
    for (const chunk of chunks) {
      showChunk(chunk, reply, view);
      if (chunk.timings) plotRound(recent, chunk.timings);
    }
    for (const plot of Object.values(plots)) plot.draw();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
}

async function send() {
  const [chat, text] = [history, element("prompt").value];
  if (!text.trim()) return;
  const question = { role: "user", content: text };
  const reply = { role: "assistant", content: "", reasoning_content: "" };
  const views = [make("div", "message user", text), make("div", "message assistant")];
  element("messages").append(...views);
  views[1].scrollIntoView({ block: "nearest" });
  element("prompt").value = "";
  element("send").textContent = "Stop";
  running = new AbortController();
  showError(null);
  try {
    await streamReply([...chat, question], reply, views[1]);
    await loadProperties();
  } catch (error) {
    if (error.name !== "AbortError") showError(error);
  }
  if (reply.content || reply.reasoning_content) {
    chat.push(question, reply);
  } else {
    for (const view of views) view.remove();
    element("prompt").value ||= text;
  }
  element("send").textContent = "Send";
  running = null;
}

element("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  running ? running.abort() : send();
});
element("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) send();
});
element("clear").addEventListener("click", () => {
  running?.abort();
  history = [];
  element("messages").replaceChildren();
});
element("key").addEventListener("change", connect);
connect();
