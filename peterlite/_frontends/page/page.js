// The page: the list of agents and chats, and what stands around the open chat.

import { drawQuestions, hearChat, scrollToEnd, showChat } from "./chat.js";
import { drawConnections, drawSkills, editAgent, isDown, renameChat } from "./dialogs.js";
import { $, el, reconcile, reporting, say } from "./elements.js";
import { call, listen, pause } from "./server.js";

const DOING = {
  routing: "Reading…",
  waiting: "Waiting for a free place…",
  thinking: "Thinking…",
  tool: "Working…",
  cancelling: "Cancelled, but a call is still running. It may yet take effect.",
};

let agents = null; // each with its `chats` and `approvals`
let connections = [];
let open = JSON.parse(sessionStorage.open ?? "{}"); // { agent, chat }; a new chat has no name yet
const unsent = new Map(); // what was typed in each chat

const currentAgent = () => agents?.find((agent) => agent.id === open.agent);
const currentChat = () => currentAgent()?.chats.find((chat) => chat.id === open.chat);
const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;
const isOff = (agent) => ["stopping", "stopped", "unavailable"].includes(agent.status);

// Agents, chats and questions are read again whenever an event says that one has changed.

const stale = new Set(); // of slots, or "all"
let refreshing = null;

function refresh(slot = "all") {
  stale.add(slot);
  return (refreshing ??= (async () => {
    try {
      while (stale.size) {
        await pause(40);
        const wanted = new Set(stale);
        const isStale = (one) => wanted.has("all") || wanted.has(one);
        stale.clear();
        if (isStale("connections") || isStale("agents")) connections = await call("connections", "list");
        if (isStale("skills") && $("skills-dialog").open) await drawSkills();
        agents = await Promise.all((await call("agents", "list")).map((agent) => detailed(agent, isStale(agent.id))));
        if (!currentAgent() && agents.length) choose(agents[0].id, agents[0].chats[0]?.id);
        draw();
      }
    } catch (error) {
      say($("banner"), error.message);
    } finally {
      refreshing = null;
    }
  })());
}

async function detailed(agent, isStale) {
  const old = agents?.find((one) => one.id === agent.id);
  if (old && !isStale) return { ...old, ...agent };
  const list = (slot) => call(slot, "list").catch(() => []); // its provider may offer none
  const [chats, approvals] = await Promise.all([list(agent.id), list(`${agent.id}.approvals`)]);
  return { ...agent, chats, approvals };
}

function hear(event) {
  document.body.classList.toggle("offline", event.type === "offline");
  if (event.type === "offline") return say($("banner"), event.reason);
  if (event.type === "ready") {
    say($("banner"), "");
    return refresh().then(() => currentAgent() && showChat(open.agent, open.chat));
  }
  if (event.type !== "delta" || event.data.piece === 0) refresh(event.slot.split(".")[0]);
  if (event.type === "deleted" && event.slot === open.agent && event.data.chat === open.chat) choose(open.agent);
  hearChat(event);
}

// Drawing.

function draw() {
  const focused = document.activeElement;
  const agent = currentAgent();
  const isAsked = agents.some((one) => one.approvals.length);
  document.title = isAsked ? "Approval needed · peterlite" : "peterlite";
  document.body.classList.toggle("no-agents", !agents.length);
  $("unfold").classList.toggle("approval", isAsked);
  $("settings").hidden = $("composer").hidden = $("messages").hidden = !agent;
  drawList();
  drawHead(agent);
  drawStatus(agent, currentChat());
  drawConnections(connections, agents);
  if (!focused.isConnected || focused.closest("[hidden]")) focusChat();
}

function drawHead(agent) {
  const down = connections.filter((one) => isDown(one) && agent?.connections.includes(one.name));
  const python = agent && (agent.options.workspace ? `Python on ${agent.options.workspace}` : agent.options.python && "Python");
  const tools = (agent?.connections ?? []).map((name) => (down.some((one) => one.name === name) ? `${name} (down)` : name));
  say($("name"), agent?.name ?? "peterlite");
  say($("about"), agent && [agent.model ?? "default model", python && `${python} (${agent.options.mode})`, ...tools].filter(Boolean).join(" · "));
  say($("toggle"), agent && (isOff(agent) ? "Start" : "Stop"));
  say($("outage"), down.map(({ name, error }) => `${name} is down, so its tools cannot be used: ${error.replace(/\s+/g, " ").slice(0, 200)}`).join("\n"));
  if (agent) $("text").placeholder = isOff(agent) ? `${agent.name} is ${agent.status}` : `Message ${agent.name}`;
}

function drawStatus(agent, chat) {
  const questions = agent?.approvals.filter((one) => one.chat === open.chat) ?? [];
  const doing = DOING[chat?.state];
  drawQuestions(agent, questions);
  $("chat-head").hidden = !chat;
  say($("title"), chat?.title);
  if (agent) say($("empty"), !open.chat && `Start a chat with ${agent.name}.`);
  else say($("empty"), "No agents yet. Create one to begin.");
  say($("problem"), agent?.error ?? (chat?.problem && !doing && `No answer. ${chat.problem.message}`));
  $("failure").hidden = $("problem").hidden;
  $("retry").hidden = !agent || isOff(agent);
  if (questions.length) say($("doing"), "Waiting for your answer");
  else say($("doing"), doing && chat.retry ? `No reply yet: ${chat.retry}` : doing);
  $("activity").hidden = $("doing").hidden;
  $("activity").classList.toggle("delayed", Boolean(chat?.retry) || chat?.state === "cancelling");
  $("cancel").hidden = chat?.state === "cancelling";
}

function chatTag(agent, chat) {
  if (agent.approvals.some((one) => one.chat === chat.id)) return "approval";
  if (chat.state === "cancelling") return "cancelling";
  if (DOING[chat.state]) return "working";
  return chat.problem ? "failed" : "";
}

function rowsOf(agent) {
  const row = (kind, label, tag, chat) => ({ id: `${agent.id} ${kind} ${kind === "chat" ? chat : ""}`, agent: agent.id, kind, label, tag, chat });
  const status = agent.status === "idle" ? "" : agent.status;
  const head = row("agent", agent.name, agent.approvals.length ? "approval" : status, agent.approvals[0]?.chat ?? agent.chats[0]?.id);
  if (agent.id !== open.agent) return [head];
  return [head, row("fresh", "+ New chat", ""), ...agent.chats.map((chat) => row("chat", chat.title, chatTag(agent, chat), chat.id))];
}

function drawList() {
  reconcile($("agents"), agents.flatMap(rowsOf),
    ({ kind }) => el("li", { className: kind, role: "none" }, el("button", {}, el("span", { className: "label" }), el("span"))),
    ({ firstChild: button }, { kind, label, tag, agent, chat }) => {
      button.title = label;
      button.ariaCurrent = kind !== "agent" && chat === open.chat ? "true" : null;
      button.onclick = () => {
        choose(agent, chat);
        if (kind === "agent") return; // its chats are now listed, to choose from
        document.body.classList.remove("unfolded");
        focusChat();
      };
      say(button.firstChild, label);
      say(Object.assign(button.lastChild, { className: `tag ${tag}` }), tag);
    });
  placeTabStop();
}

// The list is one tab stop, within which the arrow keys move.

const listed = () => [...$("agents").querySelectorAll("button")];

function placeTabStop() {
  const buttons = listed();
  const stop = buttons.find((one) => one === document.activeElement) ?? buttons.find((one) => one.ariaCurrent) ?? buttons[0];
  for (const button of buttons) button.tabIndex = button === stop ? 0 : -1;
}

$("agents").addEventListener("focusin", placeTabStop);
$("agents").onkeydown = (event) => {
  const buttons = listed();
  const at = buttons.indexOf(event.target);
  const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: buttons.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  buttons[to]?.focus();
};

// On a touch screen, focusing the text field would cover the chat with the keyboard.
function focusChat() {
  $(isTouchScreen() || $("composer").hidden ? "scroll" : "text").focus();
}

// What the user does.

function choose(agent, chat) {
  unsent.set(JSON.stringify(open), $("text").value);
  open = { agent, chat };
  sessionStorage.open = JSON.stringify(open);
  $("text").value = unsent.get(sessionStorage.open) ?? "";
  showChat(agent, chat);
  draw();
  if (document.activeElement === document.body) focusChat();
}

$("composer").onsubmit = reporting(async () => {
  const text = $("text").value;
  if (!text.trim()) return;
  $("text").value = "";
  if (!open.chat) choose(open.agent, `chat-${crypto.randomUUID().slice(0, 8)}`);
  scrollToEnd();
  try {
    await call(open.agent, "send", { chat: open.chat, text });
  } catch (error) {
    $("text").value = text + $("text").value;
    throw error;
  }
});
$("text").onkeydown = (event) => {
  const isNewLine = event.shiftKey || isTouchScreen(); // whose keyboard has no Shift+Enter
  if (event.key === "Enter" && !isNewLine && !event.isComposing) $("composer").onsubmit(event);
};
for (const method of ["cancel", "retry"]) $(method).onclick = reporting(() => call(open.agent, method, { chat: open.chat }));
$("rename").onclick = () => renameChat(currentAgent(), currentChat());
$("delete").onclick = reporting(async () => {
  if (confirm(`Delete the chat “${currentChat().title}”? This cannot be undone.`)) await call(open.agent, "delete", { chat: open.chat });
});
$("toggle").onclick = reporting(() => call("agents", isOff(currentAgent()) ? "start" : "stop", { agent: open.agent }));
$("settings").onclick = reporting(() => editAgent(currentAgent()));
$("new-agent").onclick = reporting(() => editAgent(null, async (id) => {
  await refresh();
  document.body.classList.remove("unfolded");
  if (open.agent !== id) choose(id);
  focusChat();
}));
for (const [from, to] of [["unfold", "fold"], ["fold", "unfold"]]) {
  $(from).onclick = () => {
    document.body.classList.toggle("unfolded");
    $(to).focus();
  };
}

listen(hear);
