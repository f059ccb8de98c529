import { call, emptyState, figureColumn, format, h, href, sentence, table, troubleFirst } from "../../kit/index.js";
import { showInput } from "./detail.js";
import { createInput, editInput } from "./forms.js";
import { stateBadge, toneOf } from "./state.js";

const COLUMNS = [
  {
    label: "Input",
    value: (input) => input.inputName,
    render: (input) => h("a", { href: href("inputs", input.inputName) }, input.inputName),
  },
  {
    label: "State",
    value: (input) => input.status,
    render: (input) => [stateBadge(input), sentence(input.disconnectReason, { class: "hint" })],
  },
  { label: "Service", value: (input) => input.serviceName },
  { label: "Table", value: (input) => input.tableName },
  figureColumn("Rate", "recordsPerSecond", format.rate),
  figureColumn("Stored", "storedRecords"),
  { label: "Last row", numeric: true, render: (input) => format.ago(input.lastRecordTimestamp) },
];

function listInputs(page) {
  const create = () => h("a.button.primary", { href: href("inputs", { new: 1 }) }, "New input");
  const empty = emptyState(
    "No inputs yet",
    "An input reads a PLC, an MTConnect agent, a SQL table or Kafka into a table of the hub.",
    create(),
  );
  const list = table({ label: "inputs", noun: "input", columns: COLUMNS, empty, key: (input) => input.inputName });
  page.heading("Inputs", { summary: "Devices and systems that the hub reads.", actions: create() });
  page.root.append(list);
  page.poll(async () => list.setRows(troubleFirst((await call("describeInputs")).data, toneOf)), 3);
}

export default function inputs(page) {
  const [name, verb] = page.path;
  if (!name) return page.query.has("new") ? createInput(page) : listInputs(page);
  return verb === "edit" ? editInput(page, name) : showInput(page, name);
}
