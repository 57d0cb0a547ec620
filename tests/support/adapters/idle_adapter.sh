# `sh idle_adapter.sh WAY ROLE`: an adapter that does no work, in any role. It notes what it is told.
printf '%s\n' "$CELERY_CONFORM" >>settings.jsonl
case $1 in
  exits) exit 0 ;;
  hangs) exec sleep 600 ;;
esac
echo '@conform {"ready": true}'
case $1 in
  exits-when-ready) exit 0 ;;
  hangs-when-ready) exec sleep 600 ;;
esac
while read -r request; do
  printf '%s\n' "$request" >>requests.jsonl
  echo '@conform {"id": "0b1e7c5a-7d0e-4f6b-9a53-2f4c8d1e6a90", "value": null, "replies": [],' \
    '"events": [], "state": "SUCCESS", "name": null, "alive": true}'
done
