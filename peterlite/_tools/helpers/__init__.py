"""The functions that `peter` carries, for agent code and users alike."""


class Helpers:
    pass
