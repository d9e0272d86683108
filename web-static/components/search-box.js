import { html, useRef } from "../lib/html.js";
import { useKeys } from "../lib/keys.js";

/**
 * An input that `/` focuses. Enter calls `onSubmit` if given, and otherwise blurs the input.
 * @param {{ label: string, text: string, onTextChange: (text: string) => void, onSubmit?: () => void }} props
 */
export function SearchBox({ label, text, onTextChange, onSubmit }) {
  const ref = useRef(/** @type {HTMLInputElement | null} */ (null));
  useKeys("Search", [{ keys: ["/"], description: label, run: () => ref.current?.select() }]);
  /** @param {KeyboardEvent} event */
  const onKeyDown = ({ key }) => {
    if (key !== "Enter") return;
    if (onSubmit) onSubmit();
    else ref.current?.blur();
  };
  const onInput = () => onTextChange(ref.current?.value ?? "");
  return html`
    <input
      ref=${ref}
      type="search"
      placeholder=${label}
      aria-label=${label}
      value=${text}
      onInput=${onInput}
      onKeyDown=${onKeyDown}
    />
  `;
}
