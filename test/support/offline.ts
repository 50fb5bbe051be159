/** Importing this fails anywhere but in the namespace of scripts/lib/without-network, or in the test cluster's. */
import { execFileSync } from "node:child_process";

const isOfTestCluster = ({ ifname, master }) => process.env.CLUSTER_DIR && (master ?? ifname) === "cluster";
const links = JSON.parse(String(execFileSync("ip", ["-j", "link", "show", "up"])));
const names = links.filter((link) => !isOfTestCluster(link)).map((link) => link.ifname);
if (names.join() !== "lo") throw new Error("These tests must have no link out. Run their group with scripts/test.");
