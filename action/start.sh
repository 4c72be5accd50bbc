# shellcheck shell=sh
# Picks the command and the Python, then becomes that Python. Builtins only: the job's PATH may hold anything.

# Word splitting trims the blanks.
set -f
# shellcheck disable=SC2086
set -- ${INPUT_COMMAND-}

# `level` is what a failure to start counts as.
case $* in
    '' | [Rr][Uu][Nn]) command=run level=error ;;
    [Pp][Rr][Ee][Ff][Ll][Ii][Gg][Hh][Tt]) command=preflight level=error ;;
    [Cc][Ll][Ee][Aa][Nn]) command=clean level=warning ;;
    [Ss][Tt][Aa][Tt][Uu][Ss]) command=status level=warning ;;
    *)
        echo '::error title=gpu-hygiene::The input "command" must be run, clean, status or preflight.'
        exit 2
        ;;
esac

# shellcheck disable=SC2086
set -- ${INPUT_WARN_ONLY-} ${GPU_HYGIENE_WARN_ONLY-}
case ${1-} in
    1 | [TtYy]* | [Oo][Nn]) level=warning ;;
esac

if [ -n "${INPUT_PYTHON-}" ]; then
    python=$(command -v -- "$INPUT_PYTHON") || python=
else
    python=$(PATH=/usr/local/bin:/usr/bin:/bin command -v python3) || python=
fi

if [ -f "$python" ] && [ -x "$python" ]; then
    # -I and -S shut out the job's PYTHON* variables and packages. -B keeps the action's folder free of
    # bytecode, which the runner could not wipe after a container job wrote it as root.
    exec "$python" -I -S -B "$GITHUB_ACTION_PATH/action/main.py" "$command" "$level"
fi

echo "::$level title=gpu-hygiene could not start::No Python was found." \
    'Install python3 on the runner, or set the input "python" to the path of Python 3.9 or newer.'
echo status=failed >>"$GITHUB_OUTPUT" || :
[ "$level" = warning ] || exit 1
