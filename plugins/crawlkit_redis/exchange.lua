-- The only way that a job changes. It knows nothing of crawling: if the caller has seen every
-- commit so far, run its writes as the next one. Then tell it what it missed, and run its reads.
--
-- KEYS: meta, feed, turns, turn_queue, and then whatever the commands name by number.
-- ARGV: the values below, then each write and each read as: argument count, name, key, arguments.
local meta, feed, turns, turn_queue = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local me, attempt, known, known_stamp = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local turn_ms, changes, feed_length, writes = ARGV[5], ARGV[6], ARGV[7], tonumber(ARGV[8])
local at = 9

local function next_command(run)
  local first, last = at + 3, at + 2 + tonumber(ARGV[at])
  local name, key = ARGV[at + 1], KEYS[tonumber(ARGV[at + 2])]
  at = last + 1
  return run and redis.call(name, key, unpack(ARGV, first, last))
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local found = redis.call('HMGET', meta, 'version', 'stamp', 'applied:' .. me)
local version, stamp = tonumber(found[1] or 0), found[2] or ''
local current = version == known and stamp == known_stamp
local applied, commits, holder, ends = found[3] == attempt, false, '', 0

-- Workers take turns only so that none is beaten to it again and again. Safety rests on the
-- version, so turns may expire, and are kept off the disk.
local function give_turn(worker)
  holder = worker or ''
  ends = now + tonumber(redis.call('HGET', turns, 'ms:' .. holder) or 0)
  redis.call('HSET', turns, 'holder', holder, 'ends', ends)
end

if turn_ms ~= '0' and not applied then
  redis.set_repl(redis.REPL_NONE)
  local turn = redis.call('HMGET', turns, 'holder', 'ends', 'attempt:' .. me)
  -- A call that its sender has given up on may still arrive, over a connection that was stuck.
  if tonumber(attempt) < tonumber(turn[3] or 0) then return {} end
  -- Redis checks maxmemory at a script's first write only, so a full one fails here or not at all.
  redis.call('HSET', turns, 'attempt:' .. me, attempt, 'ms:' .. me, turn_ms)
  holder, ends = turn[1] or '', tonumber(turn[2] or 0)
  if holder ~= '' and holder ~= me and ends <= now then
    give_turn(redis.call('ZPOPMIN', turn_queue)[1])
  end
  if holder ~= '' and holder ~= me then
    redis.call('ZADD', turn_queue, 'NX', now, me)
  elseif changes ~= '' and current then
    commits = true
    give_turn(redis.call('ZPOPMIN', turn_queue)[1])
  elseif holder == '' then
    give_turn(me)
  end
  redis.set_repl(redis.REPL_ALL)
end

for _ = 1, writes do next_command(commits) end

local missed = {}
if commits then
  version, stamp = version + 1, me .. ':' .. attempt
  redis.call('HSET', meta, 'version', version, 'stamp', stamp, 'applied:' .. me, attempt)
  redis.call('XADD', feed, 'MAXLEN', feed_length, version .. '-0',
    'after', known_stamp, 'stamp', stamp, 'next', holder, 'changes', changes)
elseif not current then
  missed = redis.call('XRANGE', feed, known + 1, '+', 'COUNT', known > 0 and 1000 or 1)
end

local rows = {}
while at <= #ARGV do rows[#rows + 1] = next_command(true) end
local head = redis.call('HGET', meta, 'head') or 0
local outcome = {commits and 1 or 0, applied and 1 or 0, holder, ends - now}
return {time, version, stamp, head, outcome, missed, rows}
