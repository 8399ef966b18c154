// The open chat: its messages, its questions, and where it is scrolled to.

import { $, el, reconcile, reporting, say } from "./elements.js";
import { call, pause, rendered } from "./server.js";

const PAGE = 50;
const REDRAW_MS = 80; // between two renderings of a reply that is being written
const TRIED = "It was tried and put back. It makes these changes:";
const READING_MS = 800; // for which a new question takes no answer

let open = {}; // { agent, chat }
let shown = new Map(); // message id: element

// Scrolling. The end stays in view until the reader scrolls up.

const box = $("scroll");
let lastTop = 0;
const isFollowing = () => $("latest").hidden;

export function scrollToEnd() {
  $("latest").hidden = true;
  box.scrollTop = box.scrollHeight;
  lastTop = box.scrollTop;
}

box.onscroll = () => {
  if (box.scrollHeight - box.scrollTop - box.clientHeight < 40) $("latest").hidden = true;
  else if (box.scrollTop < lastTop) $("latest").hidden = false;
  lastTop = box.scrollTop;
};
$("latest").onclick = () => {
  scrollToEnd();
  box.focus();
};
const resizing = new ResizeObserver(() => isFollowing() && scrollToEnd());
for (const node of [box, $("content")]) resizing.observe(node);

// Messages.

export function showChat(agent, chat) {
  open = { agent, chat };
  shown = new Map();
  $("messages").replaceChildren();
  $("earlier").hidden = true;
  scrollToEnd();
  if (chat) load().catch((error) => say($("banner"), error.message));
}

async function load(before) {
  const [mine, { agent, chat }] = [shown, open];
  // The draft first: if its reply ends meanwhile, the history has it. A provider may offer none.
  const draft = before ? null : await call(agent, "draft", { chat }).catch(() => null);
  const messages = await call(agent, "history", { chat, before, limit: PAGE + 1 });
  if (mine !== shown) return;
  const page = messages.slice(-PAGE);
  const nodes = page.map((message) => shown.get(message.id) ?? drawMessage(message)); // an event is newer
  if (draft && !dropped.has(draft.id)) append(drawPieces(draft.id, draft.pieces.entries()));
  await Promise.all(nodes.map((node) => node.drawing));
  if (mine !== shown) return;
  const fromEnd = box.scrollHeight - box.scrollTop;
  if (messages.length <= PAGE && document.activeElement === $("earlier")) box.focus();
  $("earlier").hidden = messages.length <= PAGE;
  $("earlier").onclick = reporting(() => load(page[0].id));
  $("messages").prepend(...nodes);
  box.scrollTop = box.scrollHeight - fromEnd;
}

function append(node) {
  if (!node.isConnected) $("messages").append(node);
}

function nodeOf(id, className) {
  if (!shown.has(id)) shown.set(id, el("div", { className }));
  return shown.get(id);
}

function drawMessage(message) {
  const node = nodeOf(message.id, message.role);
  node.title = new Date(message.at).toLocaleString();
  node.ariaBusy = null;
  if (message.role === "assistant") drawMarkdown(node, message.text);
  else if (message.input) drawCall(node, message);
  else node.textContent = message.text;
  return node;
}

// Pieces are numbered, so it does not matter whether the draft or an event brings one first.
function drawPieces(id, pieces) {
  if (!shown.has(id)) Object.assign(nodeOf(id, "assistant"), { ariaBusy: "true", pieces: [] });
  const node = shown.get(id);
  if (node.ariaBusy) {
    for (const [number, text] of pieces) node.pieces[number ?? node.pieces.length] = text;
    drawMarkdown(node, node.pieces.join(""));
  }
  return node;
}

function drawMarkdown(node, text) {
  node.wanted = text;
  node.drawing ??= (async () => {
    for (let markdown; markdown !== node.wanted; ) {
      markdown = node.wanted;
      await fill(node, { markdown }, markdown);
      if (node.ariaBusy) await pause(REDRAW_MS);
    }
    node.drawing = null;
  })();
}

async function fill(node, source, fallback) {
  try {
    node.innerHTML = await rendered(source);
  } catch (error) {
    node.replaceChildren(el("pre", {}, fallback ?? error.message));
  }
}

function drawCall(node, { text, state, input, output, changes, figures }) {
  if (!node.querySelector("details")) {
    node.replaceChildren(el("details", {}, el("summary"), el("pre"), el("pre")), el("div", { className: "receipt" }), el("div"));
  }
  const [details, receipt, pictures] = node.children;
  const [summary, given, result] = details.children;
  const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  node.dataset.state = state;
  say(summary, text);
  say(given, Object.entries(input).map(([name, value]) => (name === "code" ? plain(value) : `${name}: ${plain(value)}`)).join("\n"));
  say(result, output);
  receipt.hidden = !changes;
  if (changes) node.drawing = fill(receipt, { changes });
  pictures.replaceChildren(...(figures ?? []).map((src, index) => (src
    ? el("img", { src, alt: `Figure ${index + 1} of this call` })
    : el("p", {}, `Figure ${index + 1} cannot be shown as a picture. Ask for it to be saved in a file.`))));
}

const dropped = new Set(); // ids of replies that were cancelled, or failed

// Removes a reply that was cancelled, failed or is being asked for again, since it is never stored.
function dropUnfinished(isForGood) {
  for (const [id, node] of shown) {
    if (!node.ariaBusy) continue;
    shown.delete(id);
    node.remove();
    if (isForGood) dropped.add(id);
  }
}

export function hearChat({ type, slot, data }) {
  if (slot !== open.agent || !open.chat || data.chat !== open.chat) return;
  if (type === "message") append(drawMessage(data.message));
  if (type === "notice") append(el("div", { className: "tool" }, data.text));
  if (type === "delta") append(drawPieces(data.id, [[data.piece, data.text]]));
  if (type === "retry" || type === "state") dropUnfinished(type === "state");
}

// Questions.

// In the text of a question, a bar begins each line of code. Those become a numbered listing.
function wording(text) {
  return text.split(/(?:\n {2}code:)?((?:\n {4}\| [^\n]*)+)/).map((part, index) => (index % 2
    ? el("ol", { className: "listing" }, ...part.split("\n    | ").slice(1).map((line) => el("li", {}, line)))
    : el("p", { hidden: !part }, part.replace(/^\n/, ""))));
}

export function drawQuestions(agent, questions) {
  reconcile($("approvals"), questions, ({ id, text, changes }) => {
    const reason = el("input", { placeholder: "Reason, if you deny", ariaLabel: "Reason" });
    const button = (label, allow, className) => el("button", {
      className, disabled: true,
      onclick: reporting(() => call(`${agent.id}.approvals`, "answer", { id, allow, reason: reason.value })),
    }, label);
    const buttons = [button("Deny", false, ""), button("Allow", true, "primary")];
    const receipt = el("div", { className: "receipt", hidden: !changes });
    // A click that was meant for the question before must not answer this one unread.
    Promise.resolve(changes && fill(receipt, { changes }))
      .then(() => pause(READING_MS))
      .then(() => buttons.forEach((one) => (one.disabled = false)));
    return el("section", { className: "question", role: "alert" },
      el("h2", {}, "Approval needed"), ...wording(text), changes && el("p", {}, TRIED), receipt, el("footer", {}, reason, ...buttons));
  });
}
