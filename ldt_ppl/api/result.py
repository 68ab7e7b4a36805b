from ldt_ppl.records.result import Result


class Fit(Result):
    pass
