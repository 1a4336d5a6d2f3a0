from mi_fast.runtime.graphs import Graphed


def plant_graphs(monkeypatch, replay):
    """Graphs without a GPU, whose replay is `replay(function, *arguments)`."""
    for method in ("_run_plainly", "_run_in_pool"):
        monkeypatch.setattr(Graphed, method, lambda self, arguments: self._function(*arguments))
    monkeypatch.setattr(Graphed, "_capture", lambda self, arguments: lambda: replay(self._function, *arguments))
