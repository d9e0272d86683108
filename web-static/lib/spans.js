// The labels of timeline items. traces/report/src/labels/spans.rs defines the templates and placeholders.

import { formatBytes, formatPlural } from "./format.js";
import {
  AGGREGATE_TEMPLATE,
  BRANCH_TEMPLATE,
  DETAIL_SEPARATOR,
  DIRECTION_LABELS,
  OUT_OF_RANGE,
  OUT_OF_RANGE_LABEL,
  PURPOSE_LABELS,
  PURPOSES,
  SPAN_FORMATS,
  THUNK_DETAILS,
  UNKNOWN_BORROWER,
} from "./labels.js";

/** The purpose of a stream borrow is in the low four bits of its argument. */
const PURPOSE_MODULUS = 16;

/** @param {Api.TimelineItem} item */
export const getItemThunk = (item) =>
  SPAN_FORMATS[item.kind].has_queue_subject ? undefined : (item.subject ?? undefined);

/** @param {Api.TimelineItem} item */
export const isWait = (item) => SPAN_FORMATS[item.kind].is_wait;

/**
 * @param {Api.ProgramInfo} program
 * @param {number} queue
 */
const formatQueueName = (program, queue) =>
  DIRECTION_LABELS[program.queues[queue]?.direction] ?? `queue ${queue}`;

/** @type {Record<string, (program: Api.ProgramInfo, item: Api.TimelineItem) => string>} */
const PLACEHOLDERS = {
  thunk: (program, { subject }) => program.thunks[subject ?? -1]?.name ?? "",
  queue: (program, { subject }) => formatQueueName(program, subject ?? 0),
  borrower: (program, item) =>
    PLACEHOLDERS.thunk(program, item) ||
    (item.count === 1 ? PURPOSE_LABELS[PURPOSES[item.arg % PURPOSE_MODULUS]] : UNKNOWN_BORROWER),
  arg: (_, { arg }) => String(arg),
  "arg:bytes": (_, { arg }) => formatBytes(arg),
  "arg:queue": (program, { arg }) => formatQueueName(program, arg),
  "arg:branch": (program, item) =>
    item.arg >= OUT_OF_RANGE ? OUT_OF_RANGE_LABEL : expandTemplate(BRANCH_TEMPLATE, program, item),
  "arg:trips": (_, { arg }) => formatPlural(arg, "trip"),
};

/**
 * @param {string} template
 * @param {Api.ProgramInfo} program
 * @param {Api.TimelineItem} item
 */
function expandTemplate(template, program, item) {
  const [prefix, placeholder] = template.split(/[{}]/);
  if (placeholder === undefined) return template;
  const value = PLACEHOLDERS[placeholder](program, item);
  return value ? prefix + value : prefix.replace(DETAIL_SEPARATOR, "");
}

/**
 * `dot.3`, `iteration 7`, `1,204 spans, mostly dot.3`.
 * @param {Api.ProgramInfo} program
 * @param {Api.TimelineItem} item
 */
export function formatItemLabel(program, item) {
  const format = SPAN_FORMATS[item.kind];
  if (format.noun !== null)
    return item.count === 1 ? `${format.noun} ${item.arg}` : formatPlural(item.count, format.noun);
  const name = expandTemplate(format.short_name ?? format.name, program, item);
  if (item.count > 1)
    return AGGREGATE_TEMPLATE.replace("{spans}", formatPlural(item.count, "span")).replace(
      "{label}",
      () => name,
    );
  const detail =
    item.kind === "thunk" ? THUNK_DETAILS[program.thunks[item.subject ?? -1]?.kind] : format.detail;
  if (!detail || item.open || item.failed) return name;
  return name + DETAIL_SEPARATOR + expandTemplate(detail, program, item);
}
