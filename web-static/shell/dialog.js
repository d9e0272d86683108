import { html, useLayoutEffect, useRef } from "../lib/html.js";
import { renderButton, renderIcon } from "../components/common.js";

/** @param {{ title: string, close: () => void, children: import("../lib/html.js").Content }} props */
export function Dialog({ title, close, children }) {
  const ref = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => ref.current?.showModal(), []);
  /** @param {MouseEvent} event */
  const onBackdropClick = (event) => event.target === ref.current && close();
  return html`
    <dialog ref=${ref} aria-label=${title} onClose=${close} onClick=${onBackdropClick}>
      <header>
        <h2>${title}</h2>
        ${renderButton(renderIcon("close"), close, { name: "Close" })}
      </header>
      <div>${children}</div>
    </dialog>
  `;
}
