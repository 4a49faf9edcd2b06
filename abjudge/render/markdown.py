def gate_summary(result):
    return ""
