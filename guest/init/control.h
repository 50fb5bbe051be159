// Answers the host's requests on the control connection.
#pragma once
#include "wire.h"

void control_handle(struct frame *request);
void control_lost(void);
