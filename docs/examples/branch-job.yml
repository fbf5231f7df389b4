# A GitHub Actions job in which the agent works in a draft, and the result is pushed as a branch for you to review.
# Copy it to .github/workflows/, and fill in where Interlock is installed from, the model and your test command.
name: agent
on:
  workflow_dispatch:
    inputs:
      task:
        description: What to do
        required: true

jobs:
  draft:
    runs-on: ubuntu-22.04  # it must let an ordinary user make namespaces, which `interlock doctor` checks
    permissions:
      contents: write
    env:
      TASK: ${{ inputs.task }}
      BRANCH: agent/${{ github.run_id }}
      CHECK: make test
      INTERLOCK_MODEL: MODEL
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false  # so that no token lies in the workspace
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: sudo apt-get install -y bubblewrap && pip install git+https://HOST/PATH/interlock.git

      - name: Work in a draft
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          # Exit status 3 means that something waits for a decision, as a finished draft does.
          interlock run --thread ci --approve draft --check "$CHECK" --json -- "$TASK" > "$RUNNER_TEMP/status.json" || [ $? = 3 ]

      - name: Commit it on a branch, if its check passed
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          request=$(python3 - "$RUNNER_TEMP/status.json" <<'END'
          import json, sys
          pending = json.load(open(sys.argv[1]))["pending"] or {}
          if not any(c["required"] and c["current"] and c["exit_status"] == 0 for c in pending.get("checks", [])):
              sys.exit("There is no draft whose check passed.")
          print(pending["id"])
          END
          )
          git config user.name "Interlock"
          git config user.email "interlock@example.invalid"
          interlock approve "$request" --branch "$BRANCH"

      - name: Push the branch
        env:
          TOKEN: ${{ github.token }}
        run: |
          git -c credential.helper='!printf "username=x-access-token\npassword=%s\n" "$TOKEN"; :' push origin "refs/heads/$BRANCH"
