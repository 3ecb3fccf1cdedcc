# shellcheck shell=bash disable=SC2034 # the scripts that source this use its variables
# What every script in tools/ shares. Sourced.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/keel
readonly root cache

say() { printf '%s\n' "$*" >&2; }

die() {
  say "${0##*/}: $*"
  exit 1
}

bad_usage() {
  say "${0##*/}: $* See $0 --help."
  exit 2
}

# Prints the comment at the head of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

have() { command -v "$1" >/dev/null; }

# Runs a command, and shows what it printed only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  say "$(tail -n 40 <<<"$output")"
  return 1
}

# The folders under which conda, modules and Spack put packages, one a line.
user_prefixes() { tr ':' '\n' <<<"${CMAKE_PREFIX_PATH:-}:${CONDA_PREFIX:-}" | sed '/^$/d'; }

can_install() {
  have apt-get || return 1
  ((EUID == 0)) && return
  have sudo || return 1
  # Asking someone who may not use sudo for a password would get them reported.
  sudo -n true 2>/dev/null || { [[ -t 0 ]] && id -nG | grep -qwE 'sudo|admin|wheel'; }
}

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -y -oDPkg::Lock::Timeout=300)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  say "Installing $*"
  # A stale third-party source fails the update but not the installation.
  quietly "${apt[@]}" update || true
  quietly "${apt[@]}" install --no-install-recommends "$@" || die "apt-get could not install $*."
}

# need COMMAND=DEBIAN_PACKAGE...: installs the packages whose commands are missing.
need() {
  local pair commands=() packages=()
  for pair; do
    have "${pair%=*}" && continue
    commands+=("${pair%=*}")
    packages+=("${pair#*=}")
  done
  ((${#packages[@]})) || return 0
  can_install || die "missing, and not installable without root on Debian: ${commands[*]}."
  apt_install "${packages[@]}"
}

# [suite=NAME] private_apt FOLDER TYPE ARGUMENTS...: apt-get in FOLDER, with lists of its own for the
# system's mirror. It needs no root and changes nothing outside FOLDER. TYPE is deb or deb-src.
private_apt() {
  local folder=$1 type=$2 release mirror
  shift 2
  have apt-get || return 1
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt's own variables
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' |
    awk -v release="$release" '$2 == release && ($3 == "main" || $3 == "universe")' | sort -u)
  [[ -n $mirror ]] || return 1
  mkdir -p "$folder/lists/partial" "$folder/cache/archives/partial"
  awk -v type="$type" -v suite="${suite:-$release}" '{print type, $1, suite, $3}' <<<"$mirror" \
    >"$folder/sources.list"
  local apt=(apt-get "-oDir::Etc::SourceList=$folder/sources.list" -oDir::Etc::SourceParts=/dev/null
    "-oDir::State::Lists=$folder/lists" "-oDir::Cache=$folder/cache" -oAcquire::Retries=3)
  (cd "$folder" && quietly "${apt[@]}" update && quietly "${apt[@]}" "$@")
}
