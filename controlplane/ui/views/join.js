// The command that adds a worker, and what else the mesh asks of it.

/** @import {Schemas} from "../lib/types.ts" */

import { h } from "preact";
import { useState } from "preact/hooks";
import { Copyable } from "../parts/bits.js";
import { beside, input, select, typed } from "../parts/fields.js";

/**
 * As one word for a shell.
 * @param {string} text
 */
function quoted(text) {
  return /^[\w./:=@-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

/** @param {string} text */
function code(text) {
  return h("code", null, text);
}

/** @param {{node: Schemas["Identity"]}} props */
export function Join({ node }) {
  const isOnLoopback = / \/ip4\/127\.| \/ip6\/::1\//.test(node.join);
  const [where, setWhere] = useState(isOnLoopback ? "here" : "elsewhere");
  const [name, setName] = useState("");
  const [port, setPort] = useState(8000);
  if (node.alone) {
    const serve = code("--service.name llm --service.port 8000");
    const advice = [
      "Start it with ",
      serve,
      " to serve an engine here, or with ",
      code("--public-addr"),
      " to let workers join.",
    ];
    return h("p", null, "This node serves only its own machine. ", advice);
  }

  const isHere = where === "here";
  const readsFile = isHere && node.needs_secret && node.secret_file;
  const dialled =
    isHere && node.local_addr ? node.join.replace(/(?<=--bootstrap\.addr )\S+/, node.local_addr) : node.join;
  const command = [
    dialled.replace("--service.port 8000", `--service.port ${port}`),
    name && `--set ${quoted(`labels.name=${name}`)}`,
    // In this node's folder it would take this node's key and settings.
    isHere && `--config-dir ~/.config/opentela-worker-${port} --port 0 --tcpport 0 --udpport 0`,
    readsFile && `--set ${quoted(`mesh.secret_file=${node.secret_file}`)}`,
  ];
  const secret = node.secret_file
    ? [
        "copy the file ",
        code(node.secret_file),
        " from this node to ",
        code("~/.config/opentela/mesh-secret"),
        " there, or set ",
      ]
    : ["take this node's ", code("mesh.secret"), ", and set "];
  /** @type {[string, string][]} */
  const places = [
    ["elsewhere", "Another machine"],
    ["here", "Same machine"],
  ];
  const steps = [
    [
      "Start an OpenAI-compatible engine. Without a GPU, ",
      code(`otela sim-engine --port ${port}`),
      " stands in for one.",
    ],
    node.needs_secret &&
      !readsFile && ["Give the worker the mesh's secret: ", secret, code("OF_MESH_SECRET"), " to it."],
    node.needs_signature && "Install a signed build of otela. This mesh admits no other.",
    !isHere &&
      isOnLoopback && [
        "Restart this node with ",
        code("--public-addr"),
        ". Other machines cannot reach the address below.",
      ],
    [
      `Run this beside the engine${readsFile ? ", as this node's user" : ""}. The worker needs no inbound port.`,
      h(Copyable, { text: command.filter(Boolean).join(" "), what: "the command" }),
    ],
  ];
  return h(
    "div",
    { id: "join", class: "stack" },
    beside(
      select("It runs on", "where", where, places, { onChoice: setWhere }),
      input("Its name", "name", "", { placeholder: "Optional", onInput: (event) => setName(typed(event).trim()) }),
      input("Its engine's port", "port", 8000, {
        type: "number",
        onInput: (event) => setPort(Number(typed(event)) || 8000),
      }),
    ),
    h("ol", null, ...steps.map((step) => step && h("li", null, step))),
  );
}
