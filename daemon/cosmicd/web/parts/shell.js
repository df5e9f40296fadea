// A websocket client for a job's shell, which resumes after a lost connection. Its frames are
// described in docs/reference/api.md.
import { signed } from "../core/api.js";

const [STDIN, STDOUT, STDERR, EOF, ACK, OPEN, RESIZE, , EXIT, ERROR, PING, GAP] = Array(12).keys();
const [WINDOW, CHUNK, SILENCE_MS] = [1 << 20, 1 << 16, 20000];
const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];

export class Shell {
  #client = crypto.randomUUID();
  #socket = null;
  #offset = null;
  #isOpen = false;
  #closed = false;
  #silenceTimer = 0;
  // Input that the daemon has not acknowledged, and the offset of its first byte.
  #keys = new Uint8Array();
  #keysBefore = 0;
  #keysSent = 0;
  #keysAtOpen = 0;

  // `view` has screen(), write(bytes, done), opened(answer), lost() and ended(text).
  constructor(jobId, request, view) {
    Object.assign(this, { jobId, request, view });
    this.#connect();
  }

  #connect() {
    if (this.#closed) return;
    const url = signed(`jobs/${this.jobId}/shell`);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = new WebSocket(url);
    this.#socket = socket;
    const counts = { consumed: 0, told: 0 };
    const resume = this.#offset === null ? this.request : { offset: this.#offset };
    socket.binaryType = "arraybuffer";
    socket.onopen = () =>
      this.#sendJson(OPEN, { ...resume, client: this.#client, screen: this.view.screen() });
    socket.onmessage = ({ data }) => this.#receive(new Uint8Array(data), socket, counts);
    socket.onclose = () => this.#retry();
  }

  #drop() {
    clearTimeout(this.#silenceTimer);
    this.#isOpen = false;
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
  }

  #retry() {
    this.#drop();
    this.view.lost();
    setTimeout(() => this.#connect(), 1000);
  }

  #receive(frame, socket, counts) {
    clearTimeout(this.#silenceTimer);
    this.#silenceTimer = setTimeout(() => this.#retry(), SILENCE_MS);
    const [kind, payload] = [frame[0], frame.subarray(1)];
    if (kind === STDOUT || kind === STDERR) {
      if (kind === STDOUT) this.#offset += payload.length;
      // Output is acknowledged only once it is drawn, so that a flood slows the job instead of
      // filling this page's memory.
      return this.view.write(payload, () => {
        counts.consumed += payload.length;
        if (socket === this.#socket && counts.consumed - counts.told >= WINDOW / 8) {
          counts.told = counts.consumed;
          this.#sendJson(ACK, counts.told);
        }
      });
    }
    if (kind === PING) return this.#send(PING, payload);
    const value = JSON.parse(decoder.decode(payload));
    if (kind === OPEN) {
      [this.#offset, this.#keysAtOpen, this.#keysSent] = [value.offset, value.input, value.input];
      this.#isOpen = true;
      this.#confirmKeys(value.input);
      this.view.opened(value);
    } else if (kind === ACK) {
      this.#confirmKeys(this.#keysAtOpen + value);
    } else if (kind === GAP) {
      this.#offset = value.offset;
    } else if (kind === EXIT || kind === ERROR) {
      this.#closed = true;
      this.#drop();
      this.view.ended(
        value.message ?? value.note ?? `The shell has ended, with status ${value.code}.`,
      );
    }
  }

  #send(kind, payload) {
    const frame = new Uint8Array(payload.length + 1);
    frame[0] = kind;
    frame.set(payload, 1);
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(frame);
  }

  #sendJson(kind, value) {
    this.#send(kind, encoder.encode(JSON.stringify(value)));
  }

  #confirmKeys(total) {
    this.#keys = this.#keys.subarray(total - this.#keysBefore);
    this.#keysBefore = total;
    this.#sendKeys();
  }

  #sendKeys() {
    const end = Math.min(this.#keys.length, WINDOW);
    while (this.#isOpen && this.#keysSent - this.#keysBefore < end) {
      const from = this.#keysSent - this.#keysBefore;
      const chunk = this.#keys.subarray(from, Math.min(end, from + CHUNK));
      this.#send(STDIN, chunk);
      this.#keysSent += chunk.length;
    }
  }

  type(text) {
    const bytes = encoder.encode(text);
    const keys = new Uint8Array(this.#keys.length + bytes.length);
    keys.set(this.#keys);
    keys.set(bytes, this.#keys.length);
    this.#keys = keys;
    this.#sendKeys();
  }

  resize() {
    if (this.#isOpen) this.#sendJson(RESIZE, this.view.screen());
  }

  detach() {
    if (this.#isOpen) this.#send(EOF, []);
    this.#closed = true;
    this.#drop();
  }
}
