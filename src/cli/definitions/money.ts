/** The commands on keys and spending, and their flags. */
import { type Command, InvalidArgumentError, Option } from "commander";
import { amount, commaList, denyFlag, duration, jsonFlag, keyFlag, NONE, pair, wholeNumber } from "../flags.ts";

const billing = () => import("../commands/billing.ts");
const keys = () => import("../commands/keys.ts");

const isNone = (text: string) => text.trim().toLowerCase() === NONE;
const orNone =
  <Value>(parse: (text: string) => Value) =>
  (text: string) =>
    isNone(text) ? NONE : parse(text.trim());
const listOrNone = (text: string, earlier?: string[]) =>
  isNone(text) ? [] : commaList(text, earlier).map((item) => item.trim());

/** A time from now needs its unit: a bare 30 is more likely meant as days than as seconds. */
function expiry(text: string): string {
  const isDate = /^\d{4}-\d\d-\d\d/.test(text);
  const date = new Date(isDate ? text : Date.now() + (/[a-z]$/.test(text) ? duration(text) : Number.NaN));
  // Date takes the 31st of February for a day in March.
  const day = text.slice(0, 10);
  const isReal = !isDate || new Date(day).toJSON()?.startsWith(day);
  if (isReal && date.getUTCFullYear() <= 9999) return date.toISOString();
  throw new InvalidArgumentError("Give a time from now such as 30d, or a date such as 2027-01-31.");
}

const policyFlags = (command: Command): Command =>
  denyFlag(
    jsonFlag(command)
      .option("--monthly-limit-cents <n>", "for each UTC month (a new key: 1000)", orNone(amount))
      .option("--daily-limit-cents <n>", "for each UTC day", orNone(amount))
      .option("--max-call-cents <n>", "the most that one call or session may cost", orNone(amount))
      .option("--categories <names>", "what it may buy (a new key: compute)", listOrNone)
      .option("--services <names>", "from whom (a new key: local)", listOrNone)
      .option("--max-sandboxes <n>", "at once", orNone(wholeNumber))
      .option("--max-vcpus <n>", "of its sandboxes together", orNone(wholeNumber))
      .option("--max-memory-mib <n>", "of its sandboxes together", orNone(wholeNumber))
      .option("--max-storage-mib <n>", "of its sandboxes' disks together", orNone(wholeNumber))
      .option("--max-lifetime <time>", "of one sandbox", orNone(duration))
      .option("--max-requests-per-minute <n>", "(a new key: 30000)", orNone(wholeNumber))
      .addOption(new Option("--isolation <tier>", "the weakest it may ask for").choices(["container", "gvisor", "vm"]))
      .addOption(
        new Option("--public-previews <rule>", "whether ports may be public; auto follows --network").choices([
          "auto",
          "allow",
          "deny",
        ]),
      )
      .option("--secrets <names>", "those that it may use, or * (a new key: none)", listOrNone)
      .option("--expires <when>", "a time from now such as 30d, or a date", orNone(expiry))
      .option("--network <rules>", "the widest it may ask for (a new key: public)", commaList),
  ).addHelpText("after", '\n"none" lifts a limit, or empties a list.');

const asVariablesFlag = (command: Command): Command => command.option("--env", "print it as shell variables");
const csvFlag = (command: Command): Command =>
  jsonFlag(command).addOption(new Option("--csv", "print CSV").conflicts("json"));

function addKeyCommands(group: Command): void {
  const add = (usage: string, description: string) => group.command(usage).description(description);
  policyFlags(asVariablesFlag(add("create <name>", "create a key and print it, this once")))
    .option("--balance-cents <n>", "make it prepaid, with this much", amount)
    .action(async (name, flags) => (await keys()).create(name, flags));
  jsonFlag(add("list", "list the keys and their spending").alias("ls")).action(async (flags) =>
    (await keys()).list(flags),
  );
  jsonFlag(add("show <name>", "show a key's spending and policy")).action(async (name, flags) =>
    (await keys()).show(name, flags),
  );
  policyFlags(add("update <name>", "change what is given, and leave the rest"))
    .option("--add-balance-cents <n>", "top up its prepaid balance", amount)
    .action(async (name, flags) => (await keys()).update(name, flags));
  jsonFlag(asVariablesFlag(add("rotate <name>", "replace its secret, and bring it back if revoked"))).action(
    async (name, flags) => (await keys()).rotate(name, flags),
  );
  jsonFlag(add("revoke <name>", "refuse it from now on, and pause its sandboxes")).action(async (name, flags) =>
    (await keys()).revoke(name, flags),
  );
}

function addPaymentCommands(add: (usage: string, description: string) => Command): void {
  const payments = () => import("../commands/payments.ts");
  jsonFlag(keyFlag(add("payments", "list payments in and out over x402 and MPP")))
    .addOption(
      new Option("--state <state>", "only these").choices([
        "claimed",
        "released",
        "settling",
        "settled",
        "failed",
        "unknown",
      ]),
    )
    .option("--limit <n>", "list at most this many", wholeNumber, 20)
    .option("--cursor <cursor>", "go on from an earlier page")
    .action(async (flags) => (await payments()).list(flags));
  const wallet = add("wallet", "manage the wallet that pays sellers");
  jsonFlag(wallet.command("set").description("store its private key, from stdin or a prompt")).action(async (flags) =>
    (await payments()).setWallet(flags),
  );
  jsonFlag(wallet.command("show").description("print its address")).action(async (flags) =>
    (await payments()).showWallet(flags),
  );
  wallet
    .command("remove")
    .alias("rm")
    .description("forget its key")
    .action(async () => (await payments()).removeWallet());
}

export function addMoneyCommands(program: Command, exitWith: (code: number) => void): void {
  const add = (usage: string, description: string) => program.command(usage).description(description);
  addKeyCommands(add("keys", "create and manage API keys, with their budgets"));
  jsonFlag(add("account", "show this key's spending and policy")).action(async (flags) =>
    (await keys()).account(flags),
  );
  const services = () => import("../commands/services.ts");
  const group = jsonFlag(add("services", "list the services, with their prices and abilities"));
  group.enablePositionalOptions().action(async (flags) => (await services()).list(flags));
  jsonFlag(group.command("connect <name>").description("store a hosted provider's token, from stdin or a prompt"))
    .option("--set <name=value>", "one of the provider's settings; repeatable", pair)
    .action(async (name, flags) => (await services()).connect(name, flags));
  jsonFlag(group.command("disconnect <name>").description("forget its token")).action(async (name, flags) =>
    (await services()).disconnect(name, flags),
  );
  csvFlag(keyFlag(add("history", "list calls and what they cost, newest first")))
    .option("--sandbox <id>", "only this sandbox's")
    .option("--service <name>", "only this service's")
    .option("--action <name>", "only this action")
    .addOption(
      new Option("--outcome <outcome>", "only those that ended so").choices(["ok", "refused", "failed", "running"]),
    )
    .option("--since <time>", "from this UTC date or time on")
    .option("--until <time>", "before this UTC date or time")
    .addOption(
      new Option("--limit <n>", "list at most this many").argParser(wholeNumber).default(20).conflicts(["csv", "all"]),
    )
    .addOption(new Option("--cursor <cursor>", "go on from an earlier page").conflicts(["csv", "all"]))
    .option("--all", "with --json, export every call that matches, as --csv does")
    .action(async (flags) => (await billing()).history(flags));
  csvFlag(keyFlag(add("usage", "sum the spending by day, key and service")))
    .option("--by <groups>", "any of day, key and service (default: all three)", commaList)
    .option("--from <date>", "the first UTC day (default: the month's first)")
    .option("--to <date>", "the last (default: today)")
    .action(async (flags) => (await billing()).usage(flags));
  jsonFlag(add("cost <id>", "itemise a sandbox's cost, even after it has ended")).action(async (id, flags) =>
    (await billing()).cost(id, flags),
  );
  addPaymentCommands(add);
  const ledger = add("ledger", "check the books");
  jsonFlag(ledger.command("verify").description("check that the books balance; exits with 1 if not")).action(
    async (flags) => exitWith(await (await billing()).verify(flags)),
  );
}
