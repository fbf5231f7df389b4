"""Notices the failures that a command's exit status hides, as in `make test | tail` or `make test; echo done`.

`pipefail` would change what the command does. Traps only look: bash reads them from a file that BASH_ENV names, and
they append a word to that file for each failure.
"""

import os

from ..domain import platform

DESCRIPTOR = 196
IN_PIPE, IN_LIST, CUT_OFF = "p", "f", "c"
"""A word is one of these and an exit status. `CUT_OFF` is a command whose reader had left, as `head` does."""

# `seen` holds the last statuses, which a trap sees again before each command of a pipe. A pipe inside `$(...)` gives a
# value and not a verdict, so its failure counts as one in a list. The traps end with "$_", so that it keeps its value.
# After `if` or `!`, the status is 0 and only `end` tells. A search that finds nothing there has not failed.
# DEBUG also fires inside the other two traps, on the function's own commands.
_TRAPS = rf"""unset BASH_ENV
__interlock_shell=$BASHPID __interlock_seen= __interlock_last= __interlock_pipe={IN_PIPE}
__interlock_look() {{
  [[ ${{FUNCNAME[1]-}} != __interlock_look ]] || return 0
  local status=$1 end=${{@: -2:1}} one
  if [[ $BASHPID != "$__interlock_shell" ]]; then
    __interlock_shell=$BASHPID
    [[ $__interlock_last != *[\(\`]*"$BASH_COMMAND"* ]] || __interlock_pipe={IN_LIST}
    builtin trap -- "$__interlock_trap" EXIT
  fi
  if [[ ${{*:1:$#-1}} != "$__interlock_seen" ]]; then
    __interlock_seen=${{*:1:$#-1}}
    if [[ $end = 0 ]]; then
      for one in "${{@:2:$#-3}}"; do
        case $one in
          0) ;;
          141) builtin echo {CUT_OFF}141 >&{DESCRIPTOR} ;;
          *) builtin echo "$__interlock_pipe$one" >&{DESCRIPTOR} ;;
        esac
      done
    elif [[ $end != 141 ]]; then
      case $__interlock_last in
        '['* | '(('* | 'test '* | read | 'read '* | IFS=*' read '* | 'command -v '* | 'which '* | 'kill '* | wait*) ;;
        'grep '* | 'rg '* | 'git grep '*) [[ $status$end = 01 ]] || builtin echo "{IN_LIST}$end" >&{DESCRIPTOR} ;;
        *) builtin echo "{IN_LIST}$end" >&{DESCRIPTOR} ;;
      esac
    fi
  fi
  __interlock_last=$BASH_COMMAND
}}
__interlock_trap='{{ __interlock_look "$?" "${{PIPESTATUS[@]}}" "$_" || : "$_"; }} 2>/dev/null'
set -T
trap -- "$__interlock_trap" EXIT RETURN DEBUG
: "$0"
""".encode()


def open_file() -> int:
    descriptor = platform.memory_file()
    os.write(descriptor, _TRAPS)
    return descriptor


def read(descriptor: int) -> list[str]:
    """The latest word of each kind. The command can write to the file too, so anything else is passed over."""
    start = max(len(_TRAPS), os.fstat(descriptor).st_size - 65536)
    words = os.pread(descriptor, 65536, start).decode("ascii", "replace").split()
    known = (word for word in words if word[0] in (IN_PIPE, IN_LIST, CUT_OFF) and word[1:].isdigit() and len(word) <= 4)
    return list({word[0]: word for word in known}.values())
