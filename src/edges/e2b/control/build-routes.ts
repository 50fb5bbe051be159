/** E2B builds in three moves: it names the template, uploads the files, and then sends the steps. */
import { z } from "zod";
import { DEFAULT_SHAPE } from "../../../contract/limits.ts";
import { BuildRequest, contextId, DEFAULT_TAG, type LogLine, splitRef } from "../../../contract/templates.ts";
import { noSuchDraft } from "../../../gateway/templates/catalogue.ts";
import { parse } from "../errors.ts";
import { toBuildId, toUuid } from "./build-ids.ts";
import { Recipe, requestFor } from "./recipe.ts";
import { type Route, route, wholeNumber } from "./route.ts";
import { uploadUrl } from "./uploads.ts";

const STATUSES = { building: "building", ready: "ready", failed: "error" };

const { name, tags, vcpus, memory_mib, disk_mib } = BuildRequest.shape;
const NewTemplate = z.strictObject({
  ...{ name, tags: tags.nullable(), cpuCount: vcpus.nullable(), memoryMB: memory_mib.nullable() },
  minFreeDiskMb: z.int().min(0).nullish(),
});

function draftOf({ name, tags, cpuCount, memoryMB, minFreeDiskMb }: z.infer<typeof NewTemplate>): BuildRequest {
  // A template's own files take nothing from a sandbox's disk, so all of that is free.
  const isLarge = (minFreeDiskMb ?? 0) > DEFAULT_SHAPE.diskMib;
  return {
    ...{ name, tags: tags ?? undefined, vcpus: cpuCount ?? undefined, memory_mib: memoryMB ?? undefined },
    disk_mib: isLarge ? parse(disk_mib, minFreeDiskMb, "minFreeDiskMb") : undefined,
  };
}

const entryOf = ({ at, text, step }: LogLine) => ({ timestamp: at, level: "info", message: text, step: `${step}` });

export function buildRoutes(): Route[] {
  return [
    route({
      method: "POST",
      paths: ["/v3/templates"],
      body: NewTemplate,
      async handle(call) {
        const buildID = toUuid(await call.gateway.templates.draft(call.key, draftOf(call.body)));
        const { name, tag } = splitRef(call.body.name);
        const named = [...new Set([...(tag ? [tag] : []), ...(call.body.tags ?? [])])];
        const tags = named.length > 0 ? named : [DEFAULT_TAG];
        return {
          status: 202,
          body: { templateID: name, buildID, public: false, names: [name], aliases: [name], tags },
        };
      },
    }),
    route({
      method: "GET",
      paths: ["/templates/:id/files/:part"],
      async handle(call) {
        const hash = parse(contextId, call.part, "the hash");
        const present = await call.gateway.templates.hasContext(call.key, hash);
        return { status: 201, body: { present, url: uploadUrl(call, hash) } };
      },
    }),
    route({
      method: "POST",
      paths: ["/v2/templates/:id/builds/:part"],
      body: Recipe,
      async handle(call) {
        const { gateway, key, request } = call;
        const build_id = toBuildId(call.part);
        const draft = await gateway.templates.findDraft(key, build_id);
        if (!draft) throw noSuchDraft(call.part);
        await gateway.templates.build(request, { ...requestFor(call.body, draft), build_id });
        return { status: 202 };
      },
    }),
    route({
      method: "GET",
      paths: ["/templates/:id/builds/:part/status"],
      query: z.strictObject({ logsOffset: wholeNumber().default(0), limit: wholeNumber(100).default(100) }),
      async handle(call) {
        const { gateway, key, id: templateID, part: buildID, query } = call;
        const waiting = { templateID, buildID, status: "waiting", logs: [], logEntries: [] };
        if (await gateway.templates.findDraft(key, toBuildId(buildID))) return { status: 200, body: waiting };
        const { build, lines } = await gateway.templates.progress(
          key,
          toBuildId(buildID),
          query.logsOffset,
          query.limit,
        );
        const step = build.step === 0 ? "base" : `${build.step}`;
        const reason = build.message === null ? undefined : { message: build.message, step, logEntries: [] };
        const logEntries = lines.map(entryOf);
        return { status: 200, body: { ...waiting, status: STATUSES[build.state], logEntries, reason } };
      },
    }),
  ];
}
