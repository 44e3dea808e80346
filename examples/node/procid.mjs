// hermes-procid for Node and Electron. Copy this file; it has no dependencies.
import { execFile, execFileSync, spawn, spawnSync } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";

const options = /** @type {const} */ ({ encoding: "utf8", stdio: "pipe", windowsHide: true });

/** Find the executable by asking the venv's Python, once. @param {string} venv */
export function procid(venv) {
  const python = join(venv, process.platform === "win32" ? "Scripts/python.exe" : "bin/python");
  const path = execFileSync(python, ["-I", "-m", "hermes_procid", "--executable"], options).trim();

  /** The identity of a process, to store. Throws if there is none. @param {number} pid */
  const marker = (pid) => execFileSync(path, ["marker", String(pid)], options).trim();

  return {
    marker,

    /** Act only on "alive", and prune only on "gone". @param {string} marker */
    check(marker) {
      const { status, error } = spawnSync(path, ["check", "--", marker], options);
      if (error) throw error;
      return status === 0 ? "alive" : status === 1 ? "gone" : "unknown";
    },

    /** End a process and its descendants. Rejects on doubt or survivors. @param {string} marker */
    async killTree(marker, graceSeconds = 3) {
      await promisify(execFile)(path, ["kill", `--grace=${graceSeconds}`, "--", marker], options);
    },

    /**
     * Spawn a command that ends with this process, even after a force-quit. Its descendants end
     * too, except those in a session of their own, such as a daemon that the user has started.
     * @param {string[]} argv
     * @param {import("node:child_process").SpawnOptions} [spawnOptions]
     */
    spawnBackend(argv, spawnOptions) {
      const run = ["run", "--owner", marker(process.pid), "--spare-detached", "--", ...argv];
      return spawn(path, run, { windowsHide: true, ...spawnOptions });
    },
  };
}
