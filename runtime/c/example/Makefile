# Builds `run`, the example in main.c.
#
#   make                     on the RTL, which `npuc package --rtl` adds as libnpu.so
#   make BOARD=my_board.c    on a board of your own
#   make HOST=my_steps.c     with run_host_step, for a model that has host steps

BOARD = board_rtl.c
CFLAGS = -std=c99 -Wall -Wextra -Werror -O2
RUNTIME = npu_device.c npu_image.c npu_model.c npu_numbers.c npu_ports.c npu_status.c
SOURCES = main.c model.o $(RUNTIME) $(BOARD) $(HOST)

ifeq ($(BOARD),board_rtl.c)
RTL = libnpu.so
RTL_FLAGS = -L. -lnpu -Wl,-rpath,'$$ORIGIN'
endif

run: $(RTL) $(SOURCES) $(wildcard *.h)
	$(CC) $(CFLAGS) -I. $(SOURCES) $(LDFLAGS) $(RTL_FLAGS) $(LDLIBS) -o $@

model.o: model.c model.h

libnpu.so:
	$(error there is no board: package with --rtl, or give BOARD=FILE.c)
