// The dialogs: an agent's settings, a chat's title, skills and connections.

import { $, el, reconcile, reporting, say } from "./elements.js";
import { call } from "./server.js";

for (const button of document.querySelectorAll(".dismiss")) button.onclick = () => button.closest("dialog").close();

function show(kind) {
  say($(`${kind}-refusal`), "");
  $(`${kind}-dialog`).showModal();
}

function onSubmit(kind, action) {
  $(`${kind}-form`).onsubmit = reporting(() => action($(`${kind}-form`).elements), `${kind}-refusal`);
}

// An agent. `agent` is null for a new one, whose id is then passed to `onCreated`.

export async function editAgent(agent, onCreated) {
  const fields = $("agent-form").elements;
  const [choices, connections, skills] = await Promise.all([call("agents", "choices"), call("connections", "list"), call("skills", "list")]);
  $("agent-form").reset();
  $("models").replaceChildren(...[...choices.models, ...choices.catalog].map((value) => el("option", { value })));
  $("python").replaceChildren(
    el("option", { settings: {} }, "No Python"),
    el("option", { settings: { python: true } }, "On an empty workspace"),
    ...choices.workspaces.map((workspace) => el("option", { settings: { workspace } }, `On the workspace ${workspace}`)));
  for (const [kind, title, all] of [["connections", "Connections", connections], ["skills", "Skills", skills]]) {
    $(`agent-${kind}`).hidden = !all.length;
    $(`agent-${kind}`).replaceChildren(el("legend", {}, title), ...all.map(({ name }) => el("label", { className: "check" },
      el("input", { type: "checkbox", value: name, defaultChecked: agent?.[kind].includes(name) }), name)));
  }
  for (const label of $("agent-form").querySelectorAll(".new")) label.hidden = Boolean(agent);
  fields.agent.required = !agent;
  fields.model.value = (agent ? agent.model : choices.models[0]) ?? "";
  fields.instructions.value = agent?.instructions ?? "";
  const before = { model: typedModel(), instructions: fields.instructions.value }; // as the fields spell them
  const warn = (text) => {
    say($("agent-warning"), text);
    say($("save"), `${agent ? "Save" : "Create"}${text ? " anyway" : ""}`);
    if (text) $("agent-warning").scrollIntoView({ block: "nearest" });
  };
  warn("");
  $("agent-form").oninput = () => warn("");
  onSubmit("agent", async () => {
    const now = agent && (await call("agents", "list")).find((one) => one.id === agent.id);
    if (agent && !now) throw new Error(`${agent.name} has been removed.`);
    const model = typedModel() !== before.model || !agent ? typedModel() : undefined;
    const instructions = fields.instructions.value !== before.instructions ? fields.instructions.value : undefined;
    const warnings = [model !== undefined && (await call("agents", "check_model", { model }))];
    if (agent && instructions !== undefined && now.instructions !== agent.instructions) {
      warnings.push(`Since you opened this, the instructions were changed elsewhere, to:\n${now.instructions}`);
    }
    const warning = warnings.filter(Boolean).join("\n\n");
    if (warning && warning !== $("agent-warning").textContent) return warn(warning);
    const created = agent ? await save(now, model, instructions) : await create(fields);
    $("agent-dialog").close();
    if (created) await onCreated(created.id);
  });
  $("remove").hidden = !agent;
  $("remove").onclick = reporting(async () => {
    if (!confirm(`Remove ${agent.name} and all its chats? This cannot be undone.`)) return;
    await call("agents", "remove", { agent: agent.id });
    $("agent-dialog").close();
  }, "agent-refusal");
  say($("agent-title"), agent ? agent.name : "New agent");
  show("agent");
}

const typedModel = () => $("agent-form").elements.model.value.trim() || null;
const boxes = (kind) => [...$(`agent-${kind}`).querySelectorAll("input")];

function create(fields) {
  const ticked = (kind) => boxes(kind).filter((box) => box.checked).map((box) => box.value);
  return call("agents", "create", {
    name: fields.agent.value.trim(), model: typedModel(), instructions: fields.instructions.value,
    skills: ticked("skills"), connections: ticked("connections"), ...$("python").selectedOptions[0].settings,
  });
}

// Sends only what was changed here, so that it undoes nothing that was changed elsewhere.
async function save(now, model, instructions) {
  const agent = now.id;
  const changed = (kind) => boxes(kind).filter((box) => box.checked !== box.defaultChecked && box.checked !== now[kind].includes(box.value));
  if (model !== undefined) await call("agents", "set_model", { agent, model });
  const skills = new Set(now.skills);
  for (const box of changed("skills")) box.checked ? skills.add(box.value) : skills.delete(box.value);
  await call("agents", "update", { agent, instructions, skills: changed("skills").length ? [...skills] : undefined });
  for (const box of changed("connections")) await call("agents", box.checked ? "expose" : "unexpose", { agent, connection: box.value });
}

// A chat's title.

export function renameChat(agent, chat) {
  $("rename-form").elements.words.value = chat.title;
  onSubmit("rename", async (fields) => {
    await call(agent.id, "rename", { chat: chat.id, title: fields.words.value });
    $("rename-dialog").close();
  });
  show("rename");
  $("rename-form").elements.words.select();
}

// Skills and connections: a list in which each can be opened or removed, and a form for a new one.

function drawRecords(kind, records) {
  reconcile($(kind), records,
    () => el("li", {}, el("details", {}, el("summary", {}, el("b"), el("span")), el("pre")), el("button", { className: "danger" }, "Remove")),
    (node, { name, tag, tagClass, details, question, which }) => {
      say(node.querySelector("b"), name);
      say(Object.assign(node.querySelector("span"), { className: `tag ${tagClass ?? ""}` }), tag);
      say(node.querySelector("pre"), details);
      node.lastChild.ariaLabel = `Remove ${name}`;
      node.lastChild.onclick = reporting(async () => {
        if (!confirm(question)) return;
        await call(kind, "remove", which);
        $(`${kind}-form`).elements[0].focus();
      }, `${kind}-refusal`);
    });
}

let skills = [];

export async function drawSkills() {
  skills = await Promise.all((await call("skills", "list")).map(({ name }) => call("skills", "get", { name })));
  drawRecords("skills", skills.map(({ name, description, text, files }) => ({
    id: name, name, tag: description, which: { name }, question: `Remove the skill ${name}? This cannot be undone.`,
    details: [text, ...Object.entries(files).map(([path, content]) => `--- ${path}\n${content}`)].join("\n\n"),
  })));
}

$("open-skills").onclick = reporting(() => drawSkills().then(() => show("skills")));
onSubmit("skills", async (fields) => {
  const name = fields.skill.value.trim();
  if (skills.some((one) => one.name === name) && !confirm(`Replace the skill ${name}, for every agent that has it?`)) return;
  await call("skills", "add", { name, description: fields.description.value.trim(), text: fields.words.value });
  $("skills-form").reset();
});

export const isDown = (connection) => connection.state !== "connected" && Boolean(connection.error);

export function drawConnections(connections, agents) {
  drawRecords("connections", connections.map((connection) => {
    const { id, name, target, secrets, state, error, exposed_to } = connection;
    const users = agents.filter((agent) => exposed_to.includes(agent.id)).map((agent) => agent.name).join(", ") || "no agent";
    const lines = [target, `Used by ${users}.`, secrets.length && `Secrets: ${secrets.join(", ")}`, isDown(connection) && `Down: ${error}`];
    return {
      id, name, tag: isDown(connection) ? "down" : state, tagClass: isDown(connection) ? "failed" : "",
      details: lines.filter(Boolean).join("\n"), which: { connection: id },
      question: `Remove the connection ${name} and its secrets? It is used by ${users}.`,
    };
  }));
}

function typedSecrets(text) {
  const lines = text.split("\n").map((line) => line.trim()).filter(Boolean);
  return Object.fromEntries(lines.map((line, index) => {
    const found = line.match(/^(?:export\s+)?(\w+)\s*=\s*(["']?)(.*)\2$/);
    if (!found) throw new Error(`Write secret ${index + 1} as NAME=value.`);
    return [found[1], found[3]];
  }));
}

$("open-connections").onclick = () => show("connections");
onSubmit("connections", async (fields) => {
  const address = fields.address.value.trim();
  const where = /^https?:\/\//i.test(address) ? { url: address } : { command: address };
  const secrets = typedSecrets(fields.secrets.value);
  say($("connect"), "Connecting…");
  try {
    await call("connections", "create", { name: fields.connection.value.trim(), secrets, ...where });
  } finally {
    say($("connect"), "Add");
  }
  $("connections-form").reset();
});
