// The status banners and the error toast, which appear in every view.

import { lastError } from "../lib/api.js";
import { useObservable } from "../lib/observable.js";
import { connectionState, session } from "../lib/connection.js";
import { html, useEffect } from "../lib/html.js";
import { OUTCOME_LABELS } from "../lib/labels.js";
import { useProgram } from "../lib/program.js";
import { pushRoute, buildThunkSelection } from "../lib/route.js";
import {
  renderButton,
  renderIcon,
  renderSourceLocation,
  renderThunkLink,
} from "../components/common.js";
import { toggleBreakpoint } from "../components/execution-control.js";

const TOAST_DURATION_MS = 6000;
const MAX_STALLS = 3;

/**
 * @param {"info" | "warning" | "danger"} level
 * @param {string} heading
 * @param {import("../lib/html.js").Content} content
 */
const renderBanner = (level, heading, content) => html`
  <div class="banner ${level}" role=${level === "danger" ? "alert" : "status"}>
    <b>${heading}</b>
    ${content}
  </div>
`;

export function ConnectionBanner() {
  switch (useObservable(connectionState)) {
    case "lost":
      return renderBanner(
        "warning",
        "Disconnected",
        "Reconnecting. What you see is the last that was known.",
      );
    case "refused":
      return renderBanner(
        "warning",
        "Disconnected",
        "Another server has this port now. Open the address that it printed.",
      );
    default:
      return null;
  }
}

/**
 * @param {Api.ProgramInfo} program
 * @param {{ message: string, thunk: number | null }} about
 */
const renderThunkMessage = (program, { message, thunk }) => html`
  <span>${message}</span>
  ${thunk !== null && renderThunkLink(program, thunk)}
`;

/** Persistent banners: the failure of a run, and notices. */
export function Notices() {
  const program = useProgram();
  const { outcome, notices, phase } = useObservable(session).status;
  const failure = outcome?.kind === "done" || outcome?.kind === "stopped" ? null : outcome;
  return [
    phase === "empty" &&
      renderBanner("info", "No run yet", "The graph and the memory map need none."),
    failure &&
      renderBanner("danger", OUTCOME_LABELS[failure.kind], renderThunkMessage(program, failure)),
    notices.map((notice) => renderBanner("warning", "Note", notice)),
  ];
}

/** Transient banners for pauses and hangs. They are below the view, so they cause no layout shift. */
export function ExecutionBanners() {
  const program = useProgram();
  const { status, steering } = useObservable(session);
  const { pause, phase, devices } = status;

  // Select the next thunk, so that the inspector shows its buffers.
  useEffect(() => void (pause && pushRoute(buildThunkSelection(pause.thunk))), [pause?.thunk]);

  const stalls = (phase === "hung" ? status.stalls.slice(0, MAX_STALLS) : []).map((stall) =>
    renderBanner(stall.hopeless ? "danger" : "warning", "Hung", renderThunkMessage(program, stall)),
  );
  const breakpoints = (steering?.breakpoints ?? []).map(
    (breakpoint) => html`
      <span class="chip">
        ${renderThunkLink(program, breakpoint.thunk)}
        ${breakpoint.branch !== null && `branch ${breakpoint.branch}`}
        ${renderButton(renderIcon("close"), () => toggleBreakpoint(breakpoint), { name: "Remove this breakpoint" })}
      </span>
    `,
  );
  /** @param {Api.Pause} pause */
  const renderPauseLocation = ({ thunk, device }) => html`
    <span>before</span>
    ${renderThunkLink(program, thunk)}${renderSourceLocation(program, thunk)}
    ${devices > 1 && html`<span>on device ${device}</span>`}
  `;
  return [
    stalls,
    pause &&
      renderBanner(
        "info",
        pause.breakpoint ? "At a breakpoint" : "Paused",
        renderPauseLocation(pause),
      ),
    breakpoints.length > 0 && renderBanner("info", "Breakpoints", breakpoints),
  ];
}

export function ErrorToast() {
  const error = useObservable(lastError);
  useEffect(() => {
    const timer = setTimeout(() => lastError.set(null), TOAST_DURATION_MS);
    return () => clearTimeout(timer);
  }, [error]);
  return error && html`<div class="toast" role="alert">${error.message}</div>`;
}
