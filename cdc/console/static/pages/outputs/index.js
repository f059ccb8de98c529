import { call, emptyState, figureColumn, format, h, href, sentence, table, troubleFirst } from "../../kit/index.js";
import { showOutput } from "./detail.js";
import { createOutput, editOutput } from "./forms.js";
import { stateBadge, stateOf, toneOf } from "./state.js";

const tablesOf = ({ tableNames }) =>
  tableNames.slice(0, 3).join(", ") + (tableNames.length > 3 ? ` and ${tableNames.length - 3} more` : "");

const COLUMNS = [
  {
    label: "Output",
    value: (output) => output.outputName,
    render: (output) => h("a", { href: href("outputs", output.outputName) }, output.outputName),
  },
  {
    label: "State",
    value: stateOf,
    render: (output) => [stateBadge(output), sentence(output.statusMessage, { class: "hint" })],
  },
  { label: "Service", value: (output) => output.serviceName },
  { label: "Tables", value: (output) => output.tableNames.join(" "), render: tablesOf },
  figureColumn("Rate", "recordsPerSecond", format.rate),
  figureColumn("Backlog", "backlogRecords"),
  figureColumn("Lag", "lagSeconds", format.duration),
];

function listOutputs(page) {
  const create = () => h("a.button.primary", { href: href("outputs", { new: 1 }) }, "New output");
  const empty = emptyState(
    "No outputs yet",
    "An output delivers tables of the hub to a database, Kafka, a web service, MQTT topics or a machine.",
    create(),
  );
  const list = table({ label: "outputs", noun: "output", columns: COLUMNS, empty, key: (output) => output.outputName });
  page.heading("Outputs", { summary: "Where the hub delivers its tables.", actions: create() });
  page.root.append(list);
  page.poll(async () => list.setRows(troubleFirst((await call("describeOutputs")).data, toneOf)), 3);
}

export default function outputs(page) {
  const [name, verb] = page.path;
  if (!name) return page.query.has("new") ? createOutput(page) : listOutputs(page);
  return verb === "edit" ? editOutput(page, name) : showOutput(page, name);
}
