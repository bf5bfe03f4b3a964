/* A panic aborts, so nothing reads these tables. The compiler emits over 1 MB of them all the same. */
SECTIONS { /DISCARD/ : { *(.eh_frame) *(.gcc_except_table*) } } INSERT AFTER .text;
