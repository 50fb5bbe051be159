/** The frames that pages are made of, with their loading, empty and error states. */
import { type ReactNode, useEffect, useRef } from "react";
import { hasCode } from "../../src/contract/errors.ts";
import { money } from "../format.ts";
import { isOutage, useIsServerAway } from "../outage.ts";

const NO_ANSWER = "The server does not answer. Start it with `corral up`";

interface Titled {
  title: string;
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, about, actions, children }: Titled & { about?: ReactNode }) {
  const heading = useRef<HTMLHeadingElement>(null);
  const isServerAway = useIsServerAway();
  useEffect(() => {
    document.title = `${title} · Corral`;
    // So that a keyboard goes on from the top of the new page.
    heading.current?.focus({ preventScroll: true });
  }, [title]);
  return (
    <main>
      <div className="heading">
        <div>
          <h1 ref={heading} tabIndex={-1}>
            {title}
          </h1>
          {about && <p className="quiet">{about}</p>}
        </div>
        <div className="actions">{actions}</div>
      </div>
      {isServerAway && <Alert text={`${NO_ANSWER}, and this page will carry on.`} />}
      {children}
    </main>
  );
}

export function Card({ title, actions, children }: Titled) {
  return (
    <section className="card">
      <div className="heading">
        <h2>{title}</h2>
        <div className="actions">{actions}</div>
      </div>
      {children}
    </section>
  );
}

export const Empty = ({ children }: { children: ReactNode }) => <p className="empty">{children}</p>;
export const Loading = () => (
  <p className="empty" role="status">
    Loading…
  </p>
);

/** Messages put commands between backticks. */
const withCode = (text: string) =>
  // biome-ignore lint/suspicious/noArrayIndexKey: The parts never move.
  text.split("`").map((part, index) => (index % 2 === 1 ? <code key={index}>{part}</code> : part));

const Alert = ({ text }: { text: string }) => (
  <p className="fault" role="alert">
    {withCode(text)}
  </p>
);

export function Fault({ error }: { error: Error | null | undefined }) {
  if (!error) return null;
  return <Alert text={hasCode(error, "connection_failed") ? `${NO_ANSWER}, and try again.` : error.message} />;
}

/** A query's fault, unless the page's own alert already covers it. */
export const QueryFault = ({ error }: { error: Error | null }) => <Fault error={isOutage(error) ? null : error} />;

/** What was last seen stays up beside an error, since it may be what the reader needs. */
export function Loaded<Data>(props: {
  query: { data: Data | undefined; error: Error | null };
  children(data: Data): ReactNode;
}) {
  const { data, error } = props.query;
  return (
    <>
      <QueryFault error={error} />
      {data === undefined ? !error && <Loading /> : props.children(data)}
    </>
  );
}

export type Tone = "good" | "warn" | "bad" | "plain";
export const Badge = ({ tone, children }: { tone: Tone; children: ReactNode }) => (
  <span className={`badge ${tone}`}>{children}</span>
);

export function Figure({ label, value, children }: { label: string; value: string; children?: ReactNode }) {
  return (
    <div className="card figure">
      <span className="quiet">{label}</span>
      <strong>{value}</strong>
      <span className="quiet">{children}</span>
    </div>
  );
}

/** Money that is held counts against a limit as spent money does. */
export function Budget(props: { name: string; spentCents: number; heldCents: number; limitCents: number | null }) {
  const { name, spentCents, heldCents, limitCents } = props;
  const usedCents = spentCents + heldCents;
  return (
    <div className="budget">
      <span>
        {money(spentCents)}{" "}
        <span className="quiet">{limitCents === null ? "with no limit" : `of ${money(limitCents)}`}</span>
      </span>
      {limitCents !== null && (
        <progress
          aria-label={`The budget of ${name}`}
          className={usedCents >= 0.8 * limitCents ? "high" : ""}
          value={usedCents}
          max={limitCents || 1}
        />
      )}
    </div>
  );
}
