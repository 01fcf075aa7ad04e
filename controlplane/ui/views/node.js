// The node that serves this page: what it is, its machine's load, and its own record.

/** @import {Member, Overview} from "../lib/types.ts" */

import { h } from "preact";
import { call, Failure, open } from "../lib/api.js";
import { counted, number, percent } from "../lib/format.js";
import { useLoad } from "../lib/load.js";
import { alert, button, Copyable, card, facts, heading, named } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { textarea } from "../parts/fields.js";
import { AnyRoute } from "./any-route.js";

const REFRESH_MS = 5000;

/** @param {number} bytes */
function gibibytes(bytes) {
  return `${number(bytes / 2 ** 30)} GiB`;
}

/** @param {{overview: Overview}} props */
export function ThisNode({ overview: { node, nodes } }) {
  const { data, failure } = useLoad(
    (signal) => call("get", "/v1/system/stats", { signal }),
    [],
    () => REFRESH_MS,
  );
  const labels = nodes.find((member) => member.id === node.id)?.labels ?? {};
  const lines = Object.entries(labels).map((pair) => pair.join("="));
  const leave = node.state !== "draining" && button("Leave the mesh", askToLeave);
  return [
    heading(
      "This node",
      `The ${node.role} that serves this page.`,
      button("Edit labels", () => askForLabels(labels, lines)),
      leave,
    ),
    card({ title: "Peer ID" }, h(Copyable, { text: node.id, what: "the peer ID" })),
    h(
      "div",
      { id: "node", class: "halves" },
      card(
        { title: "What it is" },
        facts([
          ["Version", node.version],
          ["State", node.state],
          ["Mesh", node.needs_secret ? "Its members need the secret" : "Open to anyone"],
          ["Store", node.has_store ? "It has one" : "None"],
          ["Labels", lines.length > 0 ? lines.map((line) => h("div", null, named(line))) : "None"],
        ]),
      ),
      card(
        { title: "Its machine" },
        alert(failure),
        data &&
          facts([
            [
              "Processors",
              `${percent(data.cpu.usage_percent / 100)} busy; this node may use ${number(data.cpu.num_cpu)}`,
            ],
            ["Memory", `${gibibytes(data.memory.host_used_bytes)} of ${gibibytes(data.memory.host_total_bytes)}`],
            [
              "This process",
              `${number(data.memory.alloc_bytes / 2 ** 20)} MiB, ${counted(data.cpu.num_goroutine, "thread")}`,
            ],
            ["GPUs", data.gpu.map((gpu) => gpu.name).join(", ")],
          ]),
      ),
    ),
    h(AnyRoute, null),
  ];
}

/**
 * @param {Member["labels"]} labels
 * @param {string[]} lines
 */
function askForLabels(labels, lines) {
  ask({
    title: "Edit this node's labels",
    text: "The change lasts until the node restarts.",
    fields: [
      textarea("Labels", "labels", lines.join("\n"), { rows: 5, help: "One on each line, such as name=head-1." }),
    ],
    action: "Save",
    run: async (entries) => {
      const pairs = entries.lines("labels").map((line) => {
        const [, key, value] = /^([^=]+)=(.*)$/.exec(line) ?? [];
        if (!key) throw new Failure(`Write each label as KEY=VALUE, and not as “${line}”.`);
        return [key.trim(), value?.trim()];
      });
      const removed = Object.keys(labels).map((key) => [key, null]);
      await open("post", "/v1/dnt/_node", { body: { labels: Object.fromEntries([...removed, ...pairs]) } });
      return "Saved the labels.";
    },
  });
}

function askToLeave() {
  ask({
    title: "Leave the mesh?",
    text: "Other nodes forget this one, and load balancers stop sending to it. Open streams finish. Only a restart brings it back.",
    action: "Leave",
    isDestructive: true,
    run: () => open("delete", "/v1/dnt/_node", {}).then(() => "This node has left the mesh."),
  });
}
