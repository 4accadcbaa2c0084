# Usage: pip_install SOURCE ARGUMENT... where SOURCE is an index's URL, a folder of wheels, or "" for pip's default.
pip_install() {
    source=$1
    shift
    case $source in
        "") ;;
        *://*) set -- --index-url "$source" "$@" ;;
        *)
            [ -d "$source" ] || { echo "error: $source is neither a URL nor a folder in the build" >&2; exit 1; }
            set -- --no-index --find-links "$source" "$@"
            ;;
    esac
    /opt/portavox/bin/pip install --no-cache-dir --disable-pip-version-check "$@"
}
