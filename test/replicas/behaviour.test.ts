import { behavesAlike } from "../tiers/suite.ts";
import { useCluster } from "./support.ts";

// One worker, since some cases look at its control groups. Requests go to two replicas in turn.
behavesAlike({ isolation: "gvisor", serve: ({ env }) => useCluster({ env, workers: 1 }) });
