/** MPP for a seller: what its three methods share, and the method `evm`. */
import { Challenge, Credential, Errors, Receipt } from "mppx";
import { evm, Mppx } from "mppx/server";
import { formatUnits, type Hex } from "viem";
import type { Bill, RailSettings, Tender } from "../rails.ts";
import { type Authorizations, asSigned } from "./authorizations.ts";
import { DECIMALS } from "./chains.ts";
import { invalid, wordsOf } from "./faults.ts";

export type MppCredential = Credential.Credential;

export interface MppMethod {
  challenge(bill: Bill): Promise<Challenge.Challenge | undefined>;
  read(credential: MppCredential, bill: Bill): Promise<Omit<Tender, "receiptHeaders">>;
}

/** `requiresAuth` moves credentials to Payment-Authorization, and so leaves Authorization to the key. */
export const serverOptions = ({ secret }: RailSettings) => ({
  realm: "corral",
  secretKey: secret,
  requiresAuth: true as const,
});

const dollarsOf = ({ amountMicros }: Bill): string => formatUnits(BigInt(amountMicros), DECIMALS);

export const termsOf = (bill: Bill, { validityMs }: RailSettings) => ({
  ...{ amount: dollarsOf(bill), scope: bill.scope },
  expires: new Date(Date.now() + validityMs).toISOString(),
});

/** The library checks a credential against these only when it is given them. */
export const expectationsOf = (bill: Bill) => ({ scope: bill.scope, request: { amount: dollarsOf(bill) } });

export function asInvalid(error: unknown): never {
  throw invalid(error instanceof Errors.PaymentError ? wordsOf(error) : "its payload or signature cannot be read");
}

export function evmMethod(authorizations: Authorizations, settings: RailSettings): MppMethod {
  const { chainId, asset, payTo, domain } = authorizations.settings;
  const charge = evm.charge({
    ...{ chainId, currency: asset as Hex, recipient: payTo as Hex, decimals: DECIMALS, authorization: domain },
    settle: () => Promise.reject(new Error("An authorisation is settled through its tender, as under x402.")),
  });
  const server = Mppx.create({ methods: [charge], ...serverOptions(settings) });
  return {
    challenge: (bill) => server.challenge.evm.charge(termsOf(bill, settings)),
    async read(credential, bill) {
      const signed = await server
        .validateCredential(credential, expectationsOf(bill))
        .then(() => asSigned(credential.payload))
        .catch(asInvalid);
      return authorizations.tender(signed, bill.amountMicros);
    },
  };
}

export async function mppChallenge(methods: Map<string, MppMethod>, bill: Bill): Promise<Record<string, string>> {
  const made = await Promise.all([...methods.values()].map((method) => method.challenge(bill)));
  const challenges = made.flatMap((challenge) => (challenge ? Challenge.serialize(challenge) : []));
  return challenges.length > 0 ? { "www-authenticate": challenges.join(", ") } : {};
}

export async function readMpp(methods: Map<string, MppMethod>, text: string, bill: Bill): Promise<Tender> {
  let credential: MppCredential;
  try {
    credential = Credential.deserialize(text);
  } catch {
    throw invalid("it is not an MPP credential");
  }
  const { method } = credential.challenge;
  const tender = await methods.get(method)?.read(credential, bill);
  if (!tender) throw invalid(`this server takes only the methods ${[...methods.keys()].join(", ")}`);
  const receiptHeaders = (reference: string) => ({
    "payment-receipt": Receipt.serialize({ method, reference, status: "success", timestamp: new Date().toISOString() }),
  });
  return { ...tender, receiptHeaders };
}
