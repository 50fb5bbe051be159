// Moves commands' output from their pipes into rings, and from the rings to the host's readers.
#pragma once
#include "process.h"

void output_attach(struct process *process, struct frame *request);
void output_credit(uint32_t ref, uint32_t bytes);
void output_detach(uint32_t ref);
void output_detach_all(void);
bool output_has_readers(const struct process *process);
// Sends what readers have credit for, and watches the pipes that there is room to read.
void output_prepare(void);
