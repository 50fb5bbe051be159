/** Turns a file's bytes into text, and edited text back into the same encoding. */
import { placeOf, Unusable } from "./syntax.ts";

export interface Decoded {
  /** Without the byte-order mark. */
  text: string;
  isUtf16: boolean;
  encode(text: string): Buffer;
}

const BYTE_ORDER_MARK = "\ufeff";

/** Windows editors and shells write UTF-16, with a byte-order mark or without. */
function encodingOf([first, second]: Buffer): "utf-8" | "utf-16le" | "utf-16be" {
  if (first === 0xfe || first === 0) return "utf-16be";
  return first === 0xff || second === 0 ? "utf-16le" : "utf-8";
}

export function decode(bytes: Buffer): Decoded {
  const encoding = encodingOf(bytes);
  const toBytes = (text: string) => {
    const encoded = Buffer.from(text, encoding === "utf-8" ? "utf8" : "utf16le");
    return encoding === "utf-16be" ? encoded.swap16() : encoded;
  };
  const whole = new TextDecoder(encoding, { ignoreBOM: true }).decode(bytes);
  if (!toBytes(whole).equals(bytes) || whole.includes("\0")) {
    throw new Unusable(`it is not UTF-8 text at ${placeOf(whole, whole.search(/[\ufffd\0]/))}`);
  }
  const mark = whole.startsWith(BYTE_ORDER_MARK) ? BYTE_ORDER_MARK : "";
  return { text: whole.slice(mark.length), isUtf16: encoding !== "utf-8", encode: (text) => toBytes(mark + text) };
}
