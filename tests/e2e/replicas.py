"""Replicas of one master, on a real PostgreSQL."""


import grpc

from harness import Server, eventually
from postgres import PASSWORD, Proxy

TOKEN = "the-replicas-token-0123456789"


def ride_out_an_election(action):
    def attempt():
        try:
            return [action()]
        except grpc.RpcError as error:
            if error.code().name != "UNAVAILABLE":
                raise
    return eventually(attempt)[0]


class Replica(Server):
    def call(self, method, /, **fields):
        return ride_out_an_election(lambda: Server.call(self, method, **fields))

    def output(self, *args, **fields):
        """A stream fails only when it is read."""
        return ride_out_an_election(lambda: Server.output(self, *args, **fields))

    def leads(self):
        return self.metrics()["drover_leader"] == 1


class Cluster:
    def __init__(self, sandbox, postgres):
        self.sandbox, self.postgres, self.database = sandbox, postgres, postgres.new_database()
        (sandbox.folder / "password").write_text(PASSWORD + "\r\n")
        (sandbox.folder / "token").write_text(TOKEN)

    def replica(self, name, config="", port=None, start=True, **settings):
        replica = Replica(self.sandbox, **{
            "data_dir": str(self.sandbox.folder / name), "name": name, "slots": 0, "lease": "20s",
            "store": self.postgres.uri(self.database, port), "store_password_file": "password",
            "listen": "127.0.0.1:0", "token_file": "token"} | settings)
        replica.config = self.sandbox.folder / f"{name}.toml"
        replica.configure(config)
        if start:
            replica.start()
        return replica

    def proxy(self):
        return Proxy(self.sandbox.on_exit, self.postgres.port)

    def query(self, sql):
        return self.postgres.query(sql, self.database)
