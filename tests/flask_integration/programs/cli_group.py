import click
from app import create_app
from flask.cli import FlaskGroup


def configured():
    app = create_app()
    app.config["SHOP"] = click.get_current_context().find_root().params["shop"]
    return app


@click.group(cls=FlaskGroup, create_app=configured)
@click.option("--shop")
def cli(shop):
    pass


cli()
