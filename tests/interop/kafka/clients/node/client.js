// kafkajs, behind the commands that harness/round_trip.py describes.
const { CompressionTypes, Kafka, Partitioners, logLevel } = require('kafkajs')
const { readFileSync } = require('node:fs')

const [command, brokers, topic, ...rest] = process.argv.slice(2)
const kafka = new Kafka({ brokers: brokers.split(','), logLevel: logLevel.NOTHING })
const text = (bytes) => (bytes === null ? null : bytes.toString())

async function produce(codec) {
  const messages = JSON.parse(readFileSync(0, 'utf8')).map((record) => ({
    ...record,
    headers: Object.fromEntries(record.headers.map(({ key, value }) => [key, value])),
  }))
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec]
  const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner })
  await producer.connect()
  await producer.send({ topic, messages, compression })
  await producer.disconnect()
}

async function consume(groupId, count) {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 200 })
  await consumer.subscribe({ topics: [topic], fromBeginning: true })
  const next = new Map()
  let left = Number(count)
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error))
    const eachMessage = async ({ partition, message }) => {
      const offset = Number(message.offset)
      const headers = Object.entries(message.headers).map(([key, value]) => ({ key, value: text(value) }))
      const [key, value, timestamp] = [text(message.key), text(message.value), Number(message.timestamp)]
      console.log(JSON.stringify({ partition, offset, timestamp, key, value, headers }))
      next.set(partition, { topic, partition, offset: String(offset + 1) })
      if (--left === 0) resolve()
    }
    consumer.run({ autoCommit: false, eachMessage }).catch(reject)
  })
  await consumer.commitOffsets([...next.values()])
  await consumer.disconnect()
}

const commands = { produce, consume }
commands[command](...rest).catch((error) => {
  console.error(error)
  process.exit(1)
})
