// Text reaches the page only as text nodes; the server's policy refuses to parse any as markup.

const PAGE = 50;
const DOING = { routing: "Reading…", waiting: "Waiting for a free place…", thinking: "Thinking…", tool: "Working…" };
const $ = (id) => document.getElementById(id);

// The token comes in the fragment, which no server sees, and leaves the address bar at once.
if (location.hash) sessionStorage.token = location.hash.slice(1);
history.replaceState(null, "", "/");
addEventListener("hashchange", () => location.reload());
const headers = { Authorization: `Bearer ${sessionStorage.token ?? ""}` };

let agents = null; // each with its `chats` and `approvals`
let open = JSON.parse(sessionStorage.open ?? "{}"); // { agent, chat }; a new chat has no name yet
let shown = new Map(); // message id: element
let editing = null;
let offline = "";
const drafts = new Map();

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

function say(id, text) {
  if ($(id).textContent !== (text ?? "")) $(id).textContent = text ?? "";
  $(id).hidden = !text;
}

async function call(slot, method, input = {}) {
  const response = await fetch(`/v1/call/${slot}/${method}`, { method: "POST", headers, body: JSON.stringify(input) });
  const body = await response.json();
  if (body.error) throw new Error(body.error.message);
  return body.result;
}

const reporting = (action, where = "banner") => async (event) => {
  event?.preventDefault();
  try {
    say(where, where === "banner" ? offline : "");
    await action(event);
  } catch (error) {
    say(where, error.message);
  }
};

function keepingTheEnd(change) {
  const box = $("scroll");
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 60;
  change();
  if (atEnd) box.scrollTop = box.scrollHeight;
}

// Agents, chats and questions are read again whenever an event says that one has changed.

const stale = new Set();
let refreshing = null;

function refresh(id = "all") {
  stale.add(id);
  return (refreshing ??= (async () => {
    try {
      while (stale.size) {
        await new Promise((done) => setTimeout(done, 40));
        const wanted = new Set(stale);
        stale.clear();
        agents = await Promise.all((await call("agents", "list")).map((agent) => detailed(agent, wanted)));
        if (!currentAgent() && agents.length) choose(agents[0].id, agents[0].chats[0]?.id);
        keepingTheEnd(draw);
      }
    } catch (error) {
      say("banner", offline || error.message);
    } finally {
      refreshing = null;
    }
  })());
}

async function detailed(agent, wanted) {
  const old = agents?.find((one) => one.id === agent.id);
  if (old && !wanted.has("all") && !wanted.has(agent.id)) return { ...old, ...agent };
  const list = (slot) => call(slot, "list").catch(() => []); // its provider may offer none
  const [chats, approvals] = await Promise.all([list(agent.id), list(`${agent.id}.approvals`)]);
  return { ...agent, chats, approvals };
}

const currentAgent = () => agents?.find((agent) => agent.id === open.agent);

function draw() {
  const agent = currentAgent();
  const chat = agent?.chats.find((one) => one.id === open.chat);
  const questions = agent?.approvals.filter((one) => one.chat === open.chat) ?? [];
  drawList();
  drawQuestions(agent, questions);
  $("head").hidden = $("composer").hidden = !agent;
  $("messages").hidden = !agent;
  const invitation = agent ? `Start a chat with ${agent.name}.` : "No agents yet. Create one to begin.";
  say("empty", agents && !(agent && open.chat) ? invitation : "");
  say("problem", agent?.error ?? (chat?.problem && !DOING[chat.state] ? `No answer. ${chat.problem.message}` : ""));
  say("doing", questions.length ? "Waiting for your answer" : DOING[chat?.state]);
  $("activity").hidden = $("doing").hidden;
  document.title = agents?.some((one) => one.approvals.length) ? "Approval needed · peterlite" : "peterlite";
  if (!agent) return;
  const off = agent.status === "stopped" || agent.status === "unavailable";
  const python = (agent.options.python || agent.options.workspace) && `Python (${agent.options.mode})`;
  say("name", agent.name);
  say("about", [agent.model ?? "default model", python, ...agent.connections].filter(Boolean).join(" · "));
  say("toggle", off ? "Start" : "Stop");
  $("text").disabled = $("send").disabled = off;
  $("text").placeholder = off ? `${agent.name} is ${agent.status}` : `Message ${agent.name}`;
}

let listed = "";

function drawList() {
  const row = (label, tag, agent, chat, more) => ({ label, tag, agent: agent.id, chat, ...more });
  const rows = (agents ?? []).map((agent) => {
    const asks = (chat) => agent.approvals.some((one) => one.chat === chat.id);
    const tag = (chat) => (asks(chat) ? "approval" : DOING[chat.state] ? "working" : chat.problem ? "failed" : "");
    const chats = agent.id !== open.agent ? [] : [
      row("+ New chat", "", agent, undefined, { className: "fresh", current: !open.chat }),
      ...agent.chats.map((chat) => row(chat.title, tag(chat), agent, chat.id, { current: chat.id === open.chat })),
    ];
    const status = agent.approvals.length ? "approval" : agent.status === "idle" ? "" : agent.status;
    return [row(agent.name, status, agent, agent.approvals[0]?.chat ?? agent.chats[0]?.id), ...chats];
  });
  if (listed === (listed = JSON.stringify(rows))) return; // drawing again would lose a click or the focus
  const button = ({ label, tag, agent, chat, className = "", current }) =>
    el("button", { className, title: label, ariaCurrent: current ? "true" : null, onclick: () => choose(agent, chat) },
      el("span", { className: "label" }, label), tag && el("span", { className: `tag ${tag}` }, tag));
  $("agents").replaceChildren(...rows.map(([head, ...chats]) =>
    el("li", {}, button(head), chats.length && el("ul", {}, ...chats.map((chat) => el("li", {}, button(chat)))))));
}

function drawQuestions(agent, questions) {
  for (const card of [...$("approvals").children]) if (!questions.some((one) => one.id === card.id)) card.remove();
  for (const { id, text } of questions.filter((one) => !$(one.id))) {
    const reason = el("input", { placeholder: "Reason, if you deny", ariaLabel: "Reason" });
    const answer = (allow) => reporting(() => call(`${agent.id}.approvals`, "answer", { id, allow, reason: reason.value }));
    $("approvals").append(el("section", { id, className: "question" },
      el("h2", {}, "Approval needed"), el("pre", {}, text),
      el("footer", {}, reason, el("button", { onclick: answer(false) }, "Deny"),
        el("button", { className: "primary", onclick: answer(true) }, "Allow"))));
  }
}

// The open chat.

function choose(agent, chat) {
  drafts.set(JSON.stringify(open), $("text").value);
  open = { agent, chat };
  sessionStorage.open = JSON.stringify(open);
  $("text").value = drafts.get(sessionStorage.open) ?? "";
  reload();
  draw();
  $("text").focus();
}

function reload() {
  shown = new Map();
  $("messages").replaceChildren();
  $("earlier").hidden = true;
  if (open.chat) reporting(() => load())();
}

async function load(before) {
  const mine = shown;
  const messages = await call(open.agent, "history", { chat: open.chat, before, limit: PAGE + 1 });
  if (mine !== shown) return;
  $("earlier").hidden = messages.length <= PAGE;
  const page = messages.slice(-PAGE);
  const fromEnd = $("scroll").scrollHeight - $("scroll").scrollTop;
  $("messages").prepend(...page.map(render));
  $("scroll").scrollTop = $("scroll").scrollHeight - (before ? fromEnd : 0);
  $("earlier").onclick = reporting(() => load(page[0].id));
}

function render({ id, role, text, input, output, at }) {
  const old = shown.get(id);
  const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const given = Object.entries(input ?? {}).map(([name, value]) => (name === "code" ? value : `${name}: ${plain(value)}`));
  const parts = [given.join("\n"), output].filter(Boolean).map((part) => el("pre", {}, part));
  const node = parts.length ? el("details", { open: old?.open }, el("summary", {}, text), ...parts) : el("p", {}, text);
  Object.assign(node, { className: role, title: at ? new Date(at).toLocaleString() : "" });
  old?.replaceWith(node);
  shown.set(id, node);
  return node;
}

function hear({ type, slot, data }) {
  if (type === "ready") {
    say("banner", (offline = ""));
    return refresh().then(() => currentAgent() && reload());
  }
  if (type !== "delta") refresh(slot.split(".")[0]);
  if (slot !== open.agent || data.chat !== open.chat) return;
  keepingTheEnd(() => {
    const add = (node) => node.isConnected || $("messages").append(node);
    if (type === "message") add(render(data.message));
    if (type === "notice") add(el("p", { className: "tool" }, data.text));
    if (type === "delta") {
      if (!shown.has(data.id)) add(Object.assign(render({ id: data.id, role: "assistant" }), { ariaBusy: "true" }));
      if (shown.get(data.id).ariaBusy) shown.get(data.id).append(data.text);
    }
    if (type === "retry" || (type === "state" && data.text === "idle")) dropUnfinished();
  });
}

// Pieces of a reply that was cancelled, failed or is being asked for again were never stored.
function dropUnfinished() {
  for (const [id, node] of shown) if (node.ariaBusy && shown.delete(id)) node.remove();
}

async function listen() {
  for (;;) {
    try {
      const response = await fetch("/v1/events", { headers });
      if (response.status === 401) break;
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", piece; !(piece = await reader.read()).done; ) {
        const lines = (rest + piece.value).split("\n");
        rest = lines.pop();
        for (const line of lines) if (line.startsWith("data: ")) hear(JSON.parse(line.slice(6)));
      }
    } catch (error) {
      if (!(error instanceof TypeError)) console.error(error); // a TypeError is the network's
    }
    say("banner", (offline = "The server is not answering. Trying again…"));
    await new Promise((done) => setTimeout(done, 1500));
  }
  say("banner", (offline = "This page has no valid token. Open the address that peterlite serve printed."));
  $("new-agent").disabled = true;
}

$("composer").onsubmit = reporting(async () => {
  const text = $("text").value;
  if (!text.trim()) return;
  $("text").value = "";
  if (!open.chat) {
    const names = new Set(currentAgent().chats.map((chat) => chat.id));
    let number = names.size + 1;
    while (names.has(`Chat ${number}`)) number++;
    choose(open.agent, `Chat ${number}`);
  }
  try {
    await call(open.agent, "send", { chat: open.chat, text });
  } catch (error) {
    $("text").value = text + $("text").value;
    throw error;
  }
});
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) $("composer").onsubmit(event);
};
$("cancel").onclick = reporting(() => call(open.agent, "cancel", { chat: open.chat }));
$("toggle").onclick = reporting(() => call("agents", $("toggle").textContent.toLowerCase(), { agent: open.agent }));

// Creating and changing an agent.

async function edit(agent) {
  const form = $("form");
  const [choices, connections, skills] = await Promise.all([call("agents", "choices"), call("connections", "list"), call("skills", "list")]);
  editing = agent;
  form.reset();
  $("models").replaceChildren(...choices.models.map((value) => el("option", { value })));
  for (const [kind, title, all] of [["connections", "Connections", connections], ["skills", "Skills", skills]]) {
    $(kind).hidden = !all.length;
    $(kind).replaceChildren(el("legend", {}, title), ...all.map(({ name }) => el("label", { className: "check" },
      el("input", { type: "checkbox", value: name, checked: agent?.[kind].includes(name) }), name)));
  }
  for (const label of form.querySelectorAll(".new")) label.hidden = Boolean(agent);
  form.model.value = (agent ? agent.model : choices.models[0]) ?? "";
  form.instructions.value = agent?.instructions ?? "";
  $("remove").hidden = !agent;
  say("dialog-title", agent ? agent.name : "New agent");
  say("save", agent ? "Save" : "Create");
  say("refusal", "");
  $("dialog").showModal();
}

$("form").onsubmit = reporting(async () => {
  const form = $("form");
  const ticked = (kind) => [...$(kind).querySelectorAll(":checked")].map((box) => box.value);
  const model = form.model.value.trim() || null;
  const own = { instructions: form.instructions.value, skills: ticked("skills") };
  const connections = ticked("connections");
  let agent = editing?.id;
  if (editing) {
    if (model !== editing.model) await call("agents", "set_model", { agent, model });
    await call("agents", "update", { agent, ...own });
    for (const box of $("connections").querySelectorAll("input")) {
      if (box.checked === editing.connections.includes(box.value)) continue;
      await call("agents", box.checked ? "expose" : "unexpose", { agent, connection: box.value });
    }
  } else {
    const python = form.python.checked;
    agent = (await call("agents", "create", { name: form.agent.value.trim(), model, connections, python, ...own })).id;
  }
  await refresh();
  $("dialog").close();
  if (!editing) choose(agent);
}, "refusal");
$("remove").onclick = reporting(async () => {
  if (!confirm(`Remove ${editing.name} and all its chats? This cannot be undone.`)) return;
  await call("agents", "remove", { agent: editing.id });
  $("dialog").close();
}, "refusal");
$("new-agent").onclick = reporting(() => edit(null));
$("settings").onclick = reporting(() => edit(currentAgent()));
$("dismiss").onclick = () => $("dialog").close();

listen();
