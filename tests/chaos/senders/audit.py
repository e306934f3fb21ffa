"""Compares the rows that PostgreSQL has with the jobs that the ledger saw run."""

import collections


class Audit:
    def __init__(self, rows, events):
        self._events = collections.defaultdict(list)
        for event in events:
            self._events[event.kind].append(event)
        self._sends = {event.key: event.data for event in self._events["sending"]}
        self._runs = collections.defaultdict(list)
        for event in self._events["ran"]:
            self._runs[event.key].append(event.data)

        self.committed = set(rows)
        self.rolled_back = self._rows_of("rolled_back")
        self.outside = self._sent("outside")
        # These rows were in a transaction that a kill or an error ended.
        self.cut_short = self._sends.keys() - self.outside - self.committed - self.rolled_back
        # A send that no transaction holds is owed once it has returned, and allowed before that.
        accepted = {event.key for event in self._events["accepted"]}
        owed = (self.committed & self._sent("in")) | accepted
        self.lost = sorted(owed - self._runs.keys())
        self.phantom = sorted(self._runs.keys() - self.committed - self.outside)
        self.repeated = sorted(key for key, runs in self._runs.items() if len(runs) > 1)

    def problems(self):
        ran = self.committed & self._runs.keys()
        # Each send has its own id, so two ids mean that two jobs were made of it.
        copied = {key for key in self.repeated if len({run["id"] for run in self._runs[key]}) > 1}
        wrong = {
            "job(s) were lost": self.lost,
            "job(s) ran for a row that was never committed": self.phantom,
            "job(s) ran again under another id": copied,
            "job(s) ran again under the same id": set(self.repeated) - copied,
            "job(s) ran before their commit": {k for k in ran if not self._runs[k][0]["saw_row"]},
            "rolled-back row(s) are in the table": self.committed & self.rolled_back,
            "committed row(s) aren't in the table": self._rows_of("committed") - self.committed,
        }
        for what, keys in wrong.items():
            if keys:
                examples = [f"{key} ({self._sends[key]['way']})" for key in sorted(keys)[:3]]
                yield f"{len(keys)} {what}, such as {', '.join(examples)}"
        errors = collections.defaultdict(list)
        for event in self._events["raised"]:
            errors[event.data["way"], event.data["error"]].append(event.data["message"])
        for (way, error), messages in errors.items():
            yield f"{len(messages)} request(s) ({way}) raised {error}: {messages[0]}"

    def _sent(self, when):
        return {key for key, send in self._sends.items() if send["when"] == when}

    def _rows_of(self, kind):
        return {row for event in self._events[kind] for row in event.data["rows"]}
