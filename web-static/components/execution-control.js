// Controls for the running program. They render nothing for a recording.

import { sendCommand } from "../lib/api.js";
import { useSelector } from "../lib/observable.js";
import { session, useLive } from "../lib/connection.js";
import { html, useEffect, useState } from "../lib/html.js";
import { renderButton } from "./common.js";

/**
 * @param {Api.Breakpoint} a
 * @param {Api.Breakpoint} b
 */
const isSameBreakpoint = (a, b) => a.thunk === b.thunk && a.branch === b.branch;

/** @param {Api.Breakpoint} breakpoint */
export function toggleBreakpoint(breakpoint) {
  const all = session.value.steering?.breakpoints ?? [];
  const others = all.filter((other) => !isSameBreakpoint(other, breakpoint));
  return sendCommand({
    do: "set-breakpoints",
    breakpoints: others.length < all.length ? others : [...all, breakpoint],
  });
}

/** @param {Api.Breakpoint & { label?: string }} props */
export function BreakButton({ thunk, branch, label = "Break" }) {
  const breakpoint = { thunk, branch };
  const pressed = useSelector(session, ({ steering }) =>
    steering?.breakpoints.some((other) => isSameBreakpoint(other, breakpoint)),
  );
  const title =
    branch === null ? "Pause before this thunk (B)" : "Pause when this branch is chosen";
  return useLive() && renderButton(label, () => toggleBreakpoint(breakpoint), { pressed, title });
}

/** @param {number | null} per_second */
export const setInfeedRate = (per_second) => sendCommand({ do: "set-infeed-rate", per_second });

export function InfeedRate() {
  const rate = useSelector(session, ({ steering }) => steering?.infeed_rate ?? null);
  const [draft, setDraft] = useState(/** @type {string | null} */ (null));
  useEffect(() => setDraft(null), [rate]);
  /** @param {{ currentTarget: HTMLInputElement }} event */
  const onChange = ({ currentTarget: field }) => {
    if (field.reportValidity()) setInfeedRate(field.value === "" ? null : field.valueAsNumber);
  };
  return (
    useLive() &&
    html`
      <label
        class="rate"
        title="Transfers a second from the built-in feeder; empty is as fast as they are taken"
      >
        Feed
        <input
          type="number"
          min="0"
          step="any"
          placeholder="no limit"
          aria-label="Infeed rate"
          value=${draft ?? rate ?? ""}
          onInput=${(/** @type {{ currentTarget: HTMLInputElement }} */ event) => setDraft(event.currentTarget.value)}
          onChange=${onChange}
        />
        a second
      </label>
    `
  );
}
