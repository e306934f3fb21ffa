"""Stops a worker in the middle of a job, as a deploy does, and shows that the job runs once."""

import json
import signal

from stage import PATIENCE, Stage, check, wait_for


def place_order(shop):
    print("3. POST /orders/ calls send_welcome.delay(), and the worker writes this mail:")
    shop.call("POST", "/orders/", email="ada@example.com", product="teapot", cents=2400)
    mail = wait_for(
        lambda: "".join(path.read_text() for path in shop.directory.glob("mail/*")), "a mail"
    )
    show(line for line in mail.splitlines() if line.startswith(("To:", "Subject:")))


def stop_in_mid_job(shop, worker):
    print("4. POST /reports/ calls build_report.delay(). In mid-job the worker gets SIGTERM:")
    url = shop.call("POST", "/reports/")["url"]
    wait_for(lambda: shop.call("GET", url)["runs"], "the report to start")
    worker.send_signal(signal.SIGTERM)
    check(shop.call("GET", url)["sales"] is None, "the report to be unfinished at SIGTERM")
    code = worker.wait(PATIENCE)
    show([*shop.log("worker").splitlines(), f"(exit code {code})"])
    check(code == 0, "the worker to exit with 0")

    print("5. The next worker (`runworker --burst`) finds nothing to redo:")
    shop.manage("next-worker", "runworker", "--burst")
    show(shop.manage("status", "tasks", "status").splitlines())
    report = shop.call("GET", url)
    show([f"GET {url} -> {json.dumps(report)}"])
    check(report == {"runs": 1, "sales": {"teapot": 2400}}, "one run and a whole report")
    print("The job finished, and it ran once.")


def show(lines):
    print("", *(f"     {line}" for line in lines), "", sep="\n")


def main():
    with Stage() as shop:
        shop.start_redis()
        worker = shop.start_shop()
        place_order(shop)
        stop_in_mid_job(shop, worker)


if __name__ == "__main__":
    main()
